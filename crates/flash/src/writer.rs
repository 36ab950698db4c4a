//! Writes buffers to their files, and removes the files that nothing needs.

use std::path::PathBuf;
use std::sync::Arc;

use storage::{Error, Handle, Result};

use crate::Flash;
use crate::ledger::Job;
use crate::segment::Slot;

#[derive(Default)]
pub(crate) struct Writer {
    /// What could not be synced. A later sync would succeed without the lost data.
    poisoned: Option<PathBuf>,
    has_new_names: bool,
}

impl Writer {
    fn check(&self) -> Result<()> {
        self.poisoned.clone().map_or(Ok(()), |path| Err(Error::Poisoned { path }))
    }

    fn note(&mut self, synced: Result<()>) -> Result<()> {
        if let Err(Error::Sync { path, .. }) = &synced {
            self.poisoned = Some(path.clone());
        }
        synced
    }
}

impl Flash {
    /// Writes one buffer or removes one file, and says whether there was any. A full disk is no
    /// error: the buffer waits for a later call, and puts are refused meanwhile.
    pub fn write(&self) -> Result<bool> {
        let mut writer = self.writer.lock();
        writer.check()?;
        if self.remove_one()? {
            return Ok(true);
        }
        match self.do_job(&mut writer) {
            Err(Error::Full { .. }) => Ok(false),
            result => result,
        }
    }

    /// Everything that was put or moved before the call is durable after it, in finished segments.
    pub fn sync(&self) -> Result<()> {
        let mut writer = self.writer.lock();
        writer.check()?;
        let jobs = self.change(|ledger| {
            ledger.seal_if(|_| true);
            ledger.jobs.len()
        });
        for _ in 0..jobs {
            self.do_job(&mut writer)?;
        }
        if std::mem::take(&mut writer.has_new_names) {
            writer.note(self.files.sync())?;
        }
        Ok(())
    }

    fn do_job(&self, writer: &mut Writer) -> Result<bool> {
        let Some(job) = self.ledger.lock().jobs.front().copied() else { return Ok(false) };
        let result = match job {
            Job::Write(slot) => self.file_of(slot, writer).and_then(|file| {
                let buffer = self.ledger.lock().segments[slot].waiting[0].clone();
                file.write_at(buffer.bytes(), buffer.offset.into())?;
                self.change(|ledger| ledger.handle_written(slot));
                Ok(())
            }),
            Job::Finish(slot) => self.file_of(slot, writer).and_then(|file| {
                if self.options.is_durable {
                    writer.note(file.sync())?;
                }
                self.ledger.lock().segments[slot].is_finished = true;
                Ok(())
            }),
        };
        self.change(|ledger| {
            ledger.pressure.is_blocked = result.is_err();
            ledger.jobs.pop_front_if(|_| result.is_ok());
        });
        result.map(|()| true)
    }

    fn file_of(&self, slot: Slot, writer: &mut Writer) -> Result<Arc<Handle>> {
        let ledger = self.ledger.lock();
        let (id, file) = (ledger.segments[slot].id, ledger.segments[slot].file.clone());
        drop(ledger);
        if let Some(file) = file {
            return Ok(file);
        }
        let file = Arc::new(match self.options.is_durable {
            true => self.files.create(id)?,
            false => self.files.create_nameless(id)?,
        });
        writer.has_new_names |= self.options.is_durable;
        self.ledger.lock().segments[slot].file = Some(file.clone());
        Ok(file)
    }

    fn remove_one(&self) -> Result<bool> {
        let unused = self.change(|ledger| {
            let (slot, _) = ledger.segments.iter().find(|(_, it)| it.is_removable())?;
            ledger.pressure.is_stuck = false;
            Some(ledger.forget(slot))
        });
        let Some(segment) = unused else { return Ok(false) };
        self.files.remove(segment.id)?;
        Ok(true)
    }
}
