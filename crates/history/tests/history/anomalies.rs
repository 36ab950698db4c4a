//! Each classic fault is caught, and the nearest correct history passes.

use holdfast_history::{CheckError, History, Key, Op, Token};
use wire::Frame;

const A: Key = Key { family: 0, member: 0 };
const B: Key = Key { family: 0, member: 1 };

enum End {
    Got(Frame, u64),
    Refused(u64),
    Unknown,
}
use End::*;

fn ok() -> Frame {
    Frame::Status("OK".to_owned())
}

fn value(token: u32) -> Frame {
    Frame::Bulk(Token(token).to_string().into())
}

fn set(token: u32) -> Op {
    Op::Set(A, Token(token))
}

/// Takes each call's client, start, command and end. Gives the counterexample, if there is one.
fn violation<const N: usize>(calls: [(u64, u64, Op, End); N]) -> Option<String> {
    let mut history = History::new();
    for (client, invoked, op, end) in calls {
        let id = history.invoke(client, op, invoked);
        match end {
            Got(reply, time) => history.complete(id, reply, time),
            Refused(time) => history.refuse(id, time),
            Unknown => {}
        }
    }
    match history.check() {
        Ok(_) => None,
        Err(CheckError::Violation(text)) => Some(text),
        Err(error) => panic!("{error}"),
    }
}

#[test]
fn a_lost_write_is_caught() {
    let read_after =
        |end| violation([(1, 0, set(1), end), (2, 5, Op::Get(A), Got(Frame::NullBulk, 6))]);
    assert_eq!(read_after(Unknown), None);
    assert_eq!(
        read_after(Got(ok(), 1)).unwrap(),
        "no order of the commands explains their replies. The longest is:
  #0 client 1, time 0..1: SET {0}0 v0000000001 -> OK
which leaves:
  {0}0 = \"<never read>\"
and nothing can come next:
  #1 client 2, time 5..6: GET {0}0 -> (nil)
    would get \"<never read>\""
    );
}

#[test]
fn a_doubled_incr_is_caught() {
    let counted = |count| {
        violation([
            (1, 0, Op::Incr(A), Unknown),
            (2, 5, Op::Incr(A), Got(Frame::Integer(count), 6)),
        ])
    };
    assert_eq!((counted(1), counted(2)), (None, None));
    assert!(counted(3).is_some());
}

#[test]
fn a_stale_read_is_caught() {
    let read_at = |time| {
        violation([
            (1, 0, set(1), Got(ok(), 1)),
            (1, 2, set(2), Got(ok(), 4)),
            (2, time, Op::Get(A), Got(value(1), 9)),
        ])
    };
    assert_eq!(read_at(4), None);
    assert!(read_at(5).unwrap().contains("still needed by #2"));
}

#[test]
fn a_torn_mset_is_caught() {
    let read = |second| {
        violation([
            (1, 0, Op::MSet(vec![(A, Token(1)), (B, Token(2))]), Unknown),
            (2, 0, Op::MGet(vec![A, B]), Got(Frame::Array(vec![value(1), second]), 9)),
        ])
    };
    assert_eq!(read(value(2)), None);
    assert!(read(Frame::NullBulk).is_some());
}

#[test]
fn swapped_replies_are_caught() {
    let incrs = |second_client| {
        violation([
            (1, 0, Op::Incr(A), Got(Frame::Integer(2), 9)),
            (second_client, 0, Op::Incr(A), Got(Frame::Integer(1), 9)),
        ])
    };
    assert_eq!(incrs(2), None);
    assert!(incrs(1).is_some(), "a pipeline runs in order");
    let crossed = violation([(1, 0, set(1), Got(value(1), 9)), (1, 0, Op::Get(A), Got(ok(), 9))]);
    assert!(crossed.unwrap().contains("not one that its command can have"));
}

#[test]
fn a_refused_write_that_became_visible_is_caught() {
    let read_after =
        |op, end, reply| violation([(1, 0, op, end), (2, 5, Op::Get(A), Got(reply, 6))]);
    assert_eq!(read_after(set(1), Unknown, value(1)), None);
    assert_eq!(read_after(set(1), Refused(1), Frame::Null), None);
    assert!(read_after(set(1), Refused(1), value(1)).unwrap().contains("a refused write"));
    assert!(read_after(Op::Incr(A), Refused(1), Frame::Bulk("1".into())).is_some());
}

#[test]
fn an_unanswered_write_may_land_after_its_clients_later_ones_but_only_once() {
    let last_read = |token| {
        violation([
            (1, 0, set(1), Unknown),
            (1, 2, set(2), Got(ok(), 3)),
            (1, 4, Op::GetSet(A, Token(3)), Got(value(1), 5)),
            (1, 6, Op::Get(A), Got(value(token), 7)),
        ])
    };
    assert_eq!(last_read(3), None);
    assert!(last_read(1).is_some());
}

#[test]
fn an_unanswered_write_cannot_overtake_its_pipeline() {
    let sent_by = |client| {
        violation([
            (1, 0, set(1), Got(ok(), 9)),
            (client, 0, set(2), Unknown),
            (3, 1, Op::Get(A), Got(value(2), 2)),
            (3, 3, Op::Get(A), Got(value(1), 4)),
        ])
    };
    assert_eq!(sent_by(2), None);
    assert!(sent_by(1).is_some());
}
