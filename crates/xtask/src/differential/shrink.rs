//! Delta debugging: cuts a failing sequence down to what makes it fail.

/// Removes ever shorter stretches of `items` while `fails` still holds, until no single item can go.
pub fn shrink<T: Clone>(mut items: Vec<T>, mut fails: impl FnMut(&[T]) -> bool) -> Vec<T> {
    let mut stretch = items.len().div_ceil(2);
    loop {
        let before = items.len();
        // From the back, as whatever follows the failure goes at no risk.
        let mut end = items.len();
        while end > 0 {
            let start = end.saturating_sub(stretch);
            let candidate = [&items[..start], &items[end..]].concat();
            if fails(&candidate) {
                items = candidate;
            }
            end = start;
        }
        if stretch <= 1 && items.len() == before {
            return items;
        }
        stretch = stretch.min(items.len()).div_ceil(2);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_items_that_cause_the_failure_remain() {
        let mut tries = 0;
        let culprits = [3, 500, 998];
        let shrunk = shrink((0..1000).collect(), |items| {
            tries += 1;
            culprits.iter().all(|culprit| items.contains(culprit))
        });
        assert_eq!(shrunk, culprits);
        assert!(tries < 100, "{tries} tries");
    }

    #[test]
    fn an_item_goes_once_the_earlier_one_that_needed_it_has_gone() {
        let fails = |items: &[char]| {
            items.contains(&'x') && (items.contains(&')') || !items.contains(&'('))
        };
        assert_eq!(shrink("(x)".chars().collect(), fails), ['x']);
    }

    #[test]
    fn a_failure_that_needs_nothing_shrinks_to_nothing() {
        assert_eq!(shrink(vec![1, 2, 3], |_| true), [0; 0]);
    }
}
