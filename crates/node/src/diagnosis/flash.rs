//! The flash tier's figures, declared once for `INFO` and for the metrics.

use std::sync::atomic::Ordering::Relaxed;

use crate::Node;

pub(crate) struct Figure {
    /// Follows `flash_`.
    pub name: &'static str,
    /// Whether it only ever grows.
    pub is_count: bool,
    pub value: u64,
    pub help: &'static str,
}

impl Node {
    /// All are 0 on a node without a disk. In a cluster they are sums over the groups with slots.
    pub(crate) fn flash_figures(&self) -> Vec<Figure> {
        let seats = self.seats();
        let each = seats
            .iter()
            .filter(|it| it.group.keyspace.has_slots())
            .map(|it| it.own_flash_figures());
        let sum = each.reduce(|mut sum, more| {
            sum.iter_mut().zip(more).for_each(|(figure, more)| figure.value += more.value);
            sum
        });
        let (value, help) = (self.settings().flash_size.0, "The setting flash-size.");
        let size = Figure { name: "size_bytes", is_count: false, value, help };
        [size].into_iter().chain(sum.unwrap_or_else(|| self.own_flash_figures())).collect()
    }

    pub(crate) fn flash_figure(&self, name: &str) -> u64 {
        self.flash_figures().iter().find(|it| it.name == name).expect("it is declared below").value
    }

    fn own_flash_figures(&self) -> Vec<Figure> {
        let (flash, repair) = (self.group.flash.as_ref(), &self.group.repair);
        let stats = flash.map(|flash| flash.stats()).unwrap_or_default();
        let memory_bytes = flash.map_or(0, |flash| flash.memory_bytes()) as u64;
        let is_full = flash.is_some_and(|flash| flash.size_bytes() > 0 && flash.is_full());
        let is_damaged = flash.is_some_and(|flash| flash.has_damage());
        let gauge = |name, value, help| Figure { name, is_count: false, value, help };
        let count = |name, value, help| Figure { name, is_count: true, value, help };
        vec![
            gauge("used_bytes", stats.used_bytes, "All segments."),
            gauge("live_bytes", stats.live_bytes, "Values and chunks on flash, as stored."),
            gauge("pinned_bytes", stats.pinned_bytes, "Segments that only checkpoints need."),
            gauge("memory_bytes", memory_bytes, "The table of places and the write buffers."),
            gauge("extents", stats.extents, "Values and chunks on flash."),
            gauge("segments", stats.segments, "Segment files, each of which is open."),
            gauge("full", is_full.into(), "1 while flash takes no more values."),
            gauge("damaged", is_damaged.into(), "1 while a segment is known to be damaged."),
            gauge("repairable", repair.is_expected().into(), "1 if a peer could repair damage."),
            gauge("repairing", repair.is_under_way().into(), "1 while a peer's copy is fetched."),
            count("reads", stats.reads, "Reads of values and chunks from the device."),
            count("read_bytes", stats.read_bytes, "Their bytes."),
            count("spilled_bytes", stats.offered_bytes, "Bytes that left memory for flash."),
            count("stored_bytes", stats.put_bytes, "The same, once compressed."),
            count("moved_bytes", stats.moved_bytes, "Bytes that the cleaner copied."),
            count("written_bytes", stats.written_bytes, "All bytes written to segments."),
            count("stalls", stats.stalls, "Spills put off for the writer or the cleaner."),
            count("damaged_reads", stats.damaged_reads, "Reads that met damage."),
            count("repairs", repair.completed.load(Relaxed), "Repairs from a peer."),
        ]
    }
}
