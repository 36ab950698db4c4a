//! Pulls a peer's checkpoint in chunks. It asks again from where it stands whenever nothing comes,
//! so a broken link costs only a pause.

use bytes::Bytes;
use storage::CheckpointId;
use tracing::info;

use super::Replica;
use crate::NodeId;
use crate::courier::Errand;
use crate::message::Body;
use crate::probe::{self, Path};

const CHUNKS_IN_FLIGHT: u64 = 4;
/// The most offers that pass with nothing stored before chunks are asked for again.
const MAX_PATIENCE_OFFERS: u32 = 32;

pub(super) struct Download {
    pub from: NodeId,
    /// Of the leader that offered it. None for one that is borrowed for a repair.
    pub term: Option<u64>,
    pub offered: CheckpointId,
    total_bytes: u64,
    pub stored_bytes: u64,
    asked_bytes: u64,
    /// Offers since anything was stored, and after how many to ask again. That doubles each time,
    /// or a slow link would fill up with repeats.
    idle_offers: u32,
    patience_offers: u32,
}

impl Replica {
    /// Takes up an offer, or goes on with it.
    pub(super) fn pursue(
        &mut self,
        from: NodeId,
        term: Option<u64>,
        offered: CheckpointId,
        total_bytes: u64,
    ) {
        let is_same = |download: &Download| (download.term, download.offered) == (term, offered);
        let mut download = self.download.take().filter(is_same).unwrap_or_else(|| {
            probe::reach(Path::DownloadBegun);
            info!("fetching a checkpoint of {total_bytes} bytes from {from}");
            Download {
                from,
                term,
                offered,
                total_bytes,
                stored_bytes: 0,
                asked_bytes: 0,
                idle_offers: 0,
                patience_offers: 2,
            }
        });
        download.idle_offers += 1;
        if download.idle_offers > download.patience_offers {
            probe::reach(Path::DownloadResumed);
            (download.asked_bytes, download.idle_offers) = (download.stored_bytes, 0);
            download.patience_offers = MAX_PATIENCE_OFFERS.min(2 * download.patience_offers);
        }
        self.download = Some(download);
        self.ask_for_chunks();
    }

    pub(super) fn abandon_download_if(&mut self, test: impl FnOnce(&mut Download) -> bool) {
        if self.download.take_if(test).is_some() {
            self.wiring.errands.send(Errand::AbandonDownload);
        }
    }

    pub(super) fn handle_chunk(&mut self, offered: CheckpointId, offset: u64, data: Bytes) {
        if let Some(download) = self.download.as_ref().filter(|d| d.offered == offered) {
            let total_bytes = download.total_bytes;
            self.wiring.errands.send(Errand::StoreChunk { offered, total_bytes, offset, data });
        }
    }

    pub(super) fn handle_chunk_stored(&mut self, offered: CheckpointId, bytes: u64) {
        if let Some(download) = self.download.as_mut().filter(|d| d.offered == offered) {
            if bytes > download.stored_bytes {
                download.idle_offers = 0;
            }
            download.stored_bytes = bytes;
            self.ask_for_chunks();
        }
    }

    fn ask_for_chunks(&mut self) {
        while let Some(download) = &mut self.download {
            let window_end = download.stored_bytes + CHUNKS_IN_FLIGHT * self.limits.message_bytes;
            let (to, checkpoint, offset) = (download.from, download.offered, download.asked_bytes);
            if offset >= window_end.min(download.total_bytes) {
                break;
            }
            download.asked_bytes += self.limits.message_bytes;
            self.send(to, Body::Fetch { checkpoint, offset });
        }
    }
}
