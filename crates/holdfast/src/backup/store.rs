//! Where an archive is kept: a folder, or an S3-compatible store.

use std::fs::{self, DirBuilder};
use std::io::Write;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey};
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt, RetryConfig};
use tokio::runtime::Runtime;

use super::envelope;
use crate::machine::replace_file;

const RETRY_PATIENCE: Duration = Duration::from_secs(30);

pub struct Store {
    location: String,
    kind: Kind,
}

enum Kind {
    Folder(PathBuf),
    Bucket { bucket: AmazonS3, prefix: Path, runtime: Runtime },
}

impl Store {
    /// `location` is a folder or `s3://BUCKET/PREFIX`. Only with `may_use_role` are credentials
    /// sought anywhere but in the environment.
    pub fn open(location: &str, may_use_role: bool) -> Result<Store> {
        let kind = match location.split_once("://") {
            None => Kind::Folder(location.into()),
            Some(("s3", path)) => open_bucket(path, may_use_role)?,
            Some(_) => bail!("{location:?} is neither a folder nor s3://BUCKET/PREFIX"),
        };
        Ok(Store { location: location.to_owned(), kind })
    }

    pub(super) fn in_folder(folder: &std::path::Path) -> Store {
        Store { location: folder.display().to_string(), kind: Kind::Folder(folder.to_owned()) }
    }

    pub fn location(&self) -> &str {
        &self.location
    }

    /// Makes a folder that is not there. A bucket must exist.
    pub(super) fn create(&self) -> Result<()> {
        let Kind::Folder(folder) = &self.kind else { return Ok(()) };
        let made = DirBuilder::new().recursive(true).mode(0o700).create(folder);
        made.with_context(|| format!("cannot make {folder:?}"))
    }

    pub(super) fn names(&self) -> Result<Vec<String>> {
        let list = || match &self.kind {
            Kind::Folder(folder) => fs::read_dir(folder)?
                .map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()))
                .collect(),
            Kind::Bucket { bucket, prefix, runtime } => {
                let objects = runtime.block_on(bucket.list_with_delimiter(Some(prefix)))?.objects;
                let names = objects.iter().filter_map(|object| object.location.filename());
                anyhow::Ok(names.map(str::to_owned).collect())
            }
        };
        list().with_context(|| format!("cannot list {:?}", self.location))
    }

    /// Stores an object, and reads it back to be sure of it.
    pub(super) fn put(&self, name: &str, body: &[u8]) -> Result<()> {
        let object = envelope::seal(name, body);
        match &self.kind {
            Kind::Folder(folder) => {
                replace_file(&folder.join(name), |file| Ok(file.write_all(&object)?))?;
            }
            Kind::Bucket { bucket, prefix, runtime } => {
                let stored =
                    runtime.block_on(bucket.put(&prefix.clone().join(name), object.into()));
                stored.with_context(|| format!("cannot store {name} in {:?}", self.location))?;
            }
        }
        ensure!(self.get(name)? == body, "{:?} gave back another {name}", self.location);
        Ok(())
    }

    /// The body of an object, verified.
    pub(super) fn get(&self, name: &str) -> Result<Vec<u8>> {
        let get = || {
            let object = match &self.kind {
                Kind::Folder(folder) => fs::read(folder.join(name))?.into(),
                Kind::Bucket { bucket, prefix, runtime } => runtime.block_on(async {
                    bucket.get(&prefix.clone().join(name)).await?.bytes().await
                })?,
            };
            envelope::open(name, &object).map(<[u8]>::to_vec)
        };
        get().with_context(|| format!("cannot read {name} in {:?}", self.location))
    }
}

fn open_bucket(path: &str, may_use_role: bool) -> Result<Kind> {
    let (name, prefix) = path.split_once('/').unwrap_or((path, ""));
    let retry = RetryConfig { retry_timeout: RETRY_PATIENCE, ..RetryConfig::default() };
    let builder = AmazonS3Builder::from_env().with_bucket_name(name).with_retry(retry);
    // The library would go on to ask the network for credentials, and hang where nothing answers.
    ensure!(
        may_use_role || builder.get_config_value(&AmazonS3ConfigKey::AccessKeyId).is_some(),
        "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or pass --use-role"
    );
    // It fails only if one has been installed already.
    #[expect(deprecated, reason = "ring has no post-quantum key exchange, but builds quickly")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    Ok(Kind::Bucket { bucket: builder.build()?, prefix: Path::parse(prefix)?, runtime })
}
