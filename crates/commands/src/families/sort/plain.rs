//! A sort that looks at no other key, and so needs only a view of its own.

use std::ops::Range;

use keyspace::{Builder, Db, Edit, End, Frozen, ItemBuffer, Kind, Scored, Walk};
use wire::Reply;

use super::{Options, Pattern, STORES_TOO_MUCH, number};
use crate::slicing::{Pace, Sorter, work};
use crate::{Args, Result, reply_limit};

/// What the options say of the order.
struct Order {
    /// Its ranks, counted in that order.
    window: Range<usize>,
    /// The walk to take if the collection's own order stands.
    unsorted: Option<Walk>,
    is_descending: bool,
    is_alphabetic: bool,
}

impl Order {
    /// Visits the elements of the window. It fails before the first, if at all.
    async fn visit(
        self,
        view: &Frozen,
        pace: &mut Pace,
        begin: impl FnOnce(&mut Pace),
        mut visit: impl FnMut(&[u8], &mut Pace),
    ) -> Result {
        if let Some(walk) = self.unsorted {
            begin(pace);
            pace.walk(view, walk, |element, pace| visit(element.name, pace)).await;
            return Ok(());
        }
        let (mut sorter, mut result) = (Sorter::new(self.is_descending), Ok(()));
        pace.walk_while(view, Walk::over(view.value()), |element, pace| {
            let score = if self.is_alphabetic { Ok(0.0) } else { number(element.name) };
            pace.spend(work::ELEMENT);
            result = score.map(|score| sorter.push(Scored { member: element.name, score }, pace));
            result.is_ok()
        })
        .await;
        result?;
        begin(pace);
        sorter.visit(self.window, pace, |scored, pace| visit(scored.member, pace)).await;
        Ok(())
    }
}

pub(super) fn sort(
    view: Frozen,
    options: &Options,
    db: &mut Db,
    args: &Args,
    out: &mut Reply,
) -> Result {
    let Options { is_descending, is_alphabetic, .. } = *options;
    let window = options.window(view.value().elements());
    let unsorted = matches!(options.by, Pattern::Nothing).then(|| options.own_order(view.value()));
    let (length, order) = (window.len(), Order { window, unsorted, is_descending, is_alphabetic });
    let Some(destination) = options.destination else {
        return args.reply_from([view], out, |mut pace, views| async move {
            let begin = |pace: &mut Pace| pace.out().array(length);
            order.visit(&views[0], &mut pace, begin, |element, pace| pace.out().bulk(element)).await
        });
    };
    let mut list = Builder::new(Kind::List, db.seed(), db.litter());
    args.store((db, destination), [view], out, |mut pace, views| async move {
        let mut bytes = 0;
        let push = |element: &[u8], pace: &mut Pace| {
            bytes += element.len();
            if bytes <= reply_limit::MAX_BYTES {
                let elements = ItemBuffer::from_iter([element]);
                pace.edit(&mut list, Edit::Push { end: End::Back, elements: elements.items() });
            }
        };
        order.visit(&views[0], &mut pace, |_| {}, push).await?;
        if bytes > reply_limit::MAX_BYTES { Err(STORES_TOO_MUCH) } else { Ok(list.finish()) }
    })
}
