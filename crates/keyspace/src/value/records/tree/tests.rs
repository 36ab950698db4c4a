//! The tree against a vector. Branches are narrow in these tests, so that trees grow deep.

use fastrand::Rng;

use super::*;
use crate::value::records::Records;

/// Checks what branches say of their children, and gives the depth and the leaves' weights.
fn check(children: &[Child]) -> (usize, Vec<usize>) {
    assert!(children.len() <= MAX_CHILDREN);
    let (mut depth, mut weights) = (None, Vec::new());
    for child in children {
        let (len, (below, more)) = match &child.node {
            Node::Leaf(leaf) => (leaf.chunk().len(), (0, vec![weight(leaf)])),
            Node::Spilled(_) => (child.chunk().len(), (0, vec![SPILLED_BYTES])),
            Node::Branch(below) => (below.iter().map(|child| child.len).sum(), check(below)),
        };
        assert_eq!((child.len, child.first_prefix), (len, prefix_of(child.first())));
        assert_eq!(*depth.get_or_insert(below + 1), below + 1);
        weights.extend(more);
    }
    (depth.unwrap_or(0), weights)
}

fn assert_holds(tree: &Tree, model: &[Vec<u8>]) {
    assert_eq!(check(&tree.root).1.iter().sum::<usize>(), tree.bytes());
    assert!(Records::Tree(tree).iter().eq(model));
    assert!(Records::Tree(tree).iter().rev().eq(model.iter().rev()));
}

fn record(random: &mut Rng) -> Vec<u8> {
    let longest = [3, 12, 40, 40, 300, 300, 2500][random.usize(..7)];
    let length = if random.u16(..1000) == 0 { 70_000 } else { random.usize(..longest) };
    // Few distinct bytes, so that records often tie in their first eight.
    (0..length).map(|at| if (6..14).contains(&at) { random.u8(..3) } else { 0 }).collect()
}

#[test]
fn splices_match_a_vector_and_leave_frozen_views_alone() {
    let (mut tree, mut model, mut views) = (Tree::default(), Vec::new(), Vec::new());
    let (mut random, mut deepest) = (Rng::with_seed(1), 0);
    for step in 0..40_000 {
        let start = [0, model.len(), random.usize(..=model.len())][random.usize(..5).min(2)];
        let growing = step % 10_000 < 7_000;
        let count = match growing {
            true => usize::from(random.u8(..4) == 0),
            false => [1, 2, 3, random.usize(..300)][random.usize(..100) / 33],
        };
        let removed = start..model.len().min(start + count);
        let new = (growing || random.bool()).then(|| record(&mut random));
        let parts = new.as_ref().map(|new| <[_; 2]>::from(new.split_at(new.len() / 2)));
        tree.splice(removed.clone(), parts.as_ref().map(|parts| &parts[..]));
        model.splice(removed, new);
        if step % 1000 == 0 {
            deepest = deepest.max(check(&tree.root).0);
            views.push((tree.clone(), model.clone()));
        }
    }
    assert!(deepest >= 4);
    views.iter().for_each(|(view, model)| assert_holds(view, model));
    tree.splice(0..model.len(), None);
    assert_holds(&tree, &[]);
}

#[test]
fn a_search_finds_the_first_record_that_is_not_earlier() {
    let (mut tree, mut model, mut random) = (Tree::default(), Vec::new(), Rng::with_seed(2));
    for _ in 0..20_000 {
        let key = record(&mut random);
        let (Ok(rank) | Err(rank)) = model.binary_search(&key);
        assert_eq!(tree.seek(&key), (rank, model.get(rank).map(Vec::as_slice)));
        if model.get(rank) == Some(&key) {
            tree.remove_sorted(&model.remove(rank));
        } else {
            tree.insert_sorted(&key);
            model.insert(rank, key);
        }
    }
    assert_holds(&tree, &model);
}

#[test]
fn a_thinned_tree_gives_up_its_leaves_and_levels() {
    let mut tree = Tree::default();
    (0..100_000).for_each(|rank| tree.splice(rank..rank, Some(&[&[7; 20]])));
    (0..200).for_each(|rank| (0..499).for_each(|_| tree.splice(rank..rank + 1, None)));
    let (depth, weights) = check(&tree.root);
    assert!(tree.len() == 200 && depth <= 4 && weights.len() <= 20, "{depth} {weights:?}");
}
