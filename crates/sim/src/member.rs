//! The parts of one of a process's members: of its plain group, or of one of its cluster's groups.

use std::sync::Arc;
use std::time::Duration;

use consensus::Bell;
use node::{Crew, FlashWriter, Mover, Node, ScriptRunner};

use crate::Part;

const FULL_DISK_PERIOD: Duration = Duration::from_millis(100);

pub(crate) struct Member {
    pub node: Arc<Node>,
    /// None with durability off.
    pub crew: Option<Crew>,
    pub flash: Option<FlashWriter>,
    pub mover: Option<Mover>,
    scripts: ScriptRunner,
    /// The index at which its data was last compared.
    pub checked_index: u64,
}

impl Member {
    pub fn new(node: Arc<Node>, crew: Option<Crew>) -> Member {
        Member {
            flash: FlashWriter::new(node.clone()),
            mover: Mover::new(node.clone()),
            scripts: ScriptRunner::new(node.clone()),
            checked_index: u64::MAX,
            node,
            crew,
        }
    }

    pub fn parts(&self) -> impl Iterator<Item = Part> {
        use Part::*;
        let crew = [Sequencer, Writer, Applier, Checkpointer, Courier];
        (self.crew.iter().flat_map(move |_| crew))
            .chain(self.flash.iter().map(|_| Flash))
            .chain(self.mover.iter().map(|_| Mover))
            .chain([Scripts])
    }

    pub fn bell(&self, part: Part) -> &Bell {
        match (part, self) {
            (Part::Scripts, _) => self.scripts.bell(),
            (Part::Flash, Member { flash: Some(flash), .. }) => flash.bell(),
            (Part::Mover, Member { mover: Some(mover), .. }) => mover.bell(),
            (Part::Sequencer, Member { crew: Some(crew), .. }) => crew.sequencer.bell(),
            (Part::Writer, Member { crew: Some(crew), .. }) => crew.writer.bell(),
            (Part::Applier, Member { crew: Some(crew), .. }) => crew.applier.bell(),
            (Part::Checkpointer, Member { crew: Some(crew), .. }) => crew.checkpointer.bell(),
            (Part::Courier, Member { crew: Some(crew), .. }) => crew.courier.bell(),
            _ => unreachable!("it has no {part:?}"),
        }
    }

    /// Gives the time, by the node's clock, that the part waits for its bell.
    pub fn step(&mut self, part: Part) -> consensus::Result<Duration> {
        match (part, self) {
            (Part::Scripts, member) => Ok(member.scripts.step()),
            (Part::Flash, Member { flash: Some(flash), .. }) => flash.step(),
            (Part::Mover, Member { mover: Some(mover), .. }) => mover.step(),
            (Part::Sequencer, Member { crew: Some(crew), .. }) => crew.sequencer.step(),
            (Part::Writer, Member { crew: Some(crew), .. }) => Ok(match crew.writer.step()? {
                false if crew.writer.is_stalled() => FULL_DISK_PERIOD,
                has_more => again_if(has_more),
            }),
            (Part::Applier, Member { crew: Some(crew), .. }) => crew.applier.step().map(again_if),
            (Part::Checkpointer, Member { crew: Some(crew), .. }) => crew.checkpointer.step(),
            (Part::Courier, Member { crew: Some(crew), .. }) => crew.courier.step(),
            _ => unreachable!("it has no {part:?}"),
        }
    }

    /// Whether a clean stop need not wait for it to hand over.
    pub fn is_relieved(&self) -> bool {
        let view = self.node.view();
        view.leader.is_some_and(|leader| leader != self.node.id())
            || view.membership.voters().count() < 2
    }
}

pub(crate) fn again_if(has_more: bool) -> Duration {
    if has_more { Duration::ZERO } else { Duration::MAX }
}
