//! The stored libraries, loaded into a Lua state.

use std::collections::{BTreeMap, HashMap, HashSet};

use commands::{Error, Result};
use keyspace::Db;

use crate::Engine;
use crate::host::{Host, Purpose};
use crate::libraries::Registration;
use crate::sandbox::Sandbox;
use crate::shebang;
use crate::store::{self, Sha};

pub(crate) struct Catalog {
    pub sandbox: Sandbox,
    /// The store's stamp when it held just these libraries.
    pub stamp: Option<Sha>,
    /// Each library's keys in `functions`.
    pub libraries: BTreeMap<String, Vec<Vec<u8>>>,
    /// By name in lower case.
    pub functions: HashMap<Vec<u8>, Registration>,
}

impl Engine {
    /// Takes the catalog out, having built it anew if the store holds other libraries.
    pub(crate) fn take_catalog(&mut self, db: &mut Db) -> Result<Catalog> {
        let known = self.functions.as_ref().map(|catalog| catalog.stamp);
        let newer = self.read_shared(db, |db| {
            let stamp = store::stamp(db);
            (Some(stamp) != known).then(|| (stamp, store::libraries(db)))
        });
        let Some((stamp, libraries)) = newer.flatten() else {
            return self
                .functions
                .take()
                .ok_or(Error::new("LOADING Valkey is loading the dataset in memory"));
        };
        self.functions = None;
        let mut catalog = Catalog { stamp, ..self.empty_catalog(db) };
        for body in libraries {
            let mut host = Host::new(db, &mut self.dispatcher, &self.watchdog, Purpose::Load);
            catalog.add(&body, false, &mut host)?;
        }
        Ok(catalog)
    }

    pub(crate) fn empty_catalog(&mut self, db: &mut Db) -> Catalog {
        let mut host = Host::new(db, &mut self.dispatcher, &self.watchdog, Purpose::Load);
        let sandbox = Sandbox::new(self.limit_bytes, &mut host);
        Catalog { sandbox, stamp: None, libraries: BTreeMap::new(), functions: HashMap::new() }
    }

    /// Does `work` with an up-to-date catalog.
    pub(crate) fn with_catalog(
        &mut self,
        db: &mut Db,
        work: impl FnOnce(&mut Engine, &mut Catalog, &mut Db) -> Result,
    ) -> Result {
        let mut catalog = self.take_catalog(db)?;
        let result = work(self, &mut catalog, db);
        self.functions = Some(catalog);
        result
    }
}

impl Catalog {
    /// Loads a library and gives its name. If that fails, nothing has changed.
    pub fn add(&mut self, body: &[u8], may_replace: bool, host: &mut Host) -> Result<String> {
        let (name, code) = shebang::of_library(body)?;
        if !may_replace && self.libraries.contains_key(&name) {
            return Err(format!("ERR Library '{name}' already exists").into());
        }
        let complaint = "ERR Error compiling function: ";
        let top_level = self.sandbox.compile(code, c"@user_function", complaint)?;
        let loaded = self.sandbox.load(top_level, host);
        let functions = std::mem::take(&mut host.registered);
        if let Err(error) = loaded.and_then(|()| self.check_names(&name, &functions)) {
            functions.into_iter().for_each(|function| self.sandbox.release(function.callback));
            return Err(error);
        }
        self.remove(&name);
        self.libraries.insert(name.clone(), functions.iter().map(key_of).collect());
        self.functions.extend(functions.into_iter().map(|function| (key_of(&function), function)));
        Ok(name)
    }

    pub fn remove(&mut self, library: &str) {
        let keys = self.libraries.remove(library).unwrap_or_default();
        for function in keys.iter().filter_map(|key| self.functions.remove(key)) {
            self.sandbox.release(function.callback);
        }
    }

    fn check_names(&self, library: &str, functions: &[Registration]) -> Result {
        let replaced: HashSet<_> = self.libraries.get(library).into_iter().flatten().collect();
        let mut seen = HashSet::new();
        for function in functions {
            shebang::identifier("Function", &function.name)?;
            if !seen.insert(key_of(function)) {
                return Err(Error::new("ERR Function already exists in the library"));
            }
        }
        let is_taken = |key: &_| self.functions.contains_key(key) && !replaced.contains(key);
        if let Some(function) = functions.iter().find(|function| is_taken(&key_of(function))) {
            return Err(Error::quoting("ERR Function ", &function.name, " already exists"));
        }
        if seen.is_empty() { Err(Error::new("ERR No functions registered")) } else { Ok(()) }
    }
}

fn key_of(function: &Registration) -> Vec<u8> {
    function.name.to_ascii_lowercase()
}
