//! Operators' questions to the coordinator. The steward answers them, since a plan for a large
//! cluster takes longer than a worker's clients may wait.

use std::sync::{Arc, OnceLock};

use cluster::{Coordinator, Map};

use super::Cluster;
use crate::Node;

pub(super) type Question = Box<dyn FnOnce(Option<&mut Coordinator>, &Map) + Send>;

impl Node {
    /// Workers are notified once the answer is set. It is None unless this node leads the directory.
    pub(crate) fn consult<T: Send + Sync + 'static>(
        &self,
        ask: impl FnOnce(&mut Coordinator, &Map) -> T + Send + 'static,
    ) -> Option<Arc<OnceLock<Option<T>>>> {
        let answer = Arc::new(OnceLock::new());
        let set = answer.clone();
        self.cluster.as_ref()?.questions.lock().push(Box::new(move |coordinator, map| {
            set.get_or_init(|| coordinator.map(|coordinator| ask(coordinator, map)));
        }));
        self.call_steward();
        Some(answer)
    }
}

impl Cluster {
    pub(super) fn answer_questions(&self, root: &Node) {
        let questions = std::mem::take(&mut *self.questions.lock());
        for question in questions {
            question(self.coordinator.lock().as_mut(), &self.map());
            root.notify();
        }
    }
}
