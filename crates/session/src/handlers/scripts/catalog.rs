//! The libraries of functions: those that the policy pins, and those that clients have loaded.
//!
//! The loaded ones are stored as one hash in the engine's own database, from name to source. So
//! they are journaled, checkpointed and backed up as any key is.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use sealkv_authority::{Login, Settings, User};
use sealkv_engine::{Batch, Collection, Key, Kind};
use sealkv_script::{Digest, Function, Library, Limits, Source};
use sealkv_sync::lock;

use super::Code;
use super::interpreter::with_interpreter;
use crate::handlers::prelude::*;
use crate::limits::{CODE_SHARE, LABEL_LEN, LOADING_STEPS, MOST_LIBRARIES};

#[derive(Clone, Default)]
pub(super) struct Catalog {
    /// The revision of the policy that it was read under, and how far a replica had changed it.
    revision: (u64, u64),
    pinned: Vec<Arc<LoadedLibrary>>,
    /// By name.
    pub loaded: BTreeMap<String, Arc<LoadedLibrary>>,
    /// Each function's library and place in it, by its name in lower case.
    functions: BTreeMap<Vec<u8>, (Arc<LoadedLibrary>, usize)>,
}

/// One library.
pub(super) struct LoadedLibrary {
    /// Tells this loading of it from any other.
    pub serial: u64,
    pub code: Code,
    pub library: Library,
    origin: Origin,
}

enum Origin {
    Client,
    /// With its place among that policy's libraries.
    Policy(Arc<Settings>, usize),
}

impl LoadedLibrary {
    /// A library that a client brings.
    pub fn new(cx: &mut Context<'_, '_>, text: &[u8]) -> Outcome<Self> {
        Self::load(cx, text, Origin::Client)
    }

    /// One that a client brought before. If the policy's limits no longer let it load, it has no
    /// functions, so that it can still be listed and deleted.
    fn reopen(cx: &mut Context<'_, '_>, name: &[u8], text: &[u8]) -> Outcome<Self> {
        match Self::new(cx, text) {
            Err(why @ (Failure::Made(_) | Failure::Limit(_))) => {
                // Unless it only lacked memory that other clients hold just now.
                let memory = cx.shared.authority.settings().ok_or(NO_KEY)?.scripts.memory;
                let room = (memory as usize).min(cx.budget().limit() / 4);
                drop(cx.budget().charge(if why.is_limit() { room } else { 0 })?);
                let name = String::from_utf8_lossy(name).into();
                Self::of(cx, text, Library { name, functions: Vec::new() }, Origin::Client)
            }
            loaded => loaded,
        }
    }

    fn load(cx: &mut Context<'_, '_>, text: &[u8], origin: Origin) -> Outcome<Self> {
        let most = match origin {
            Origin::Client => LOADING_STEPS.0 + LOADING_STEPS.1 * text.len() as u64,
            Origin::Policy(..) => u64::MAX,
        };
        let library = with_interpreter(cx, |_, lua, limits| {
            lua.describe_library(
                source_of(text),
                Limits { steps: limits.steps.min(most), ..limits },
            )
        })?;
        Self::of(cx, text, library, origin)
    }

    fn of(cx: &Context<'_, '_>, text: &[u8], library: Library, origin: Origin) -> Outcome<Self> {
        let mut code = Code::new(cx, source_of(text))?;
        // Names are also keys of the catalog, of which there are two while it changes.
        let cost = |function: &Function| {
            Code::COST + 3 * function.name.len() + function.description.as_ref().map_or(0, Vec::len)
        };
        code.charge
            .grow(3 * library.name.len() + library.functions.iter().map(cost).sum::<usize>())?;
        Ok(Self { serial: cx.shared.scripts.loads.fetch_add(1, Relaxed), code, library, origin })
    }

    pub fn is_pinned(&self) -> bool {
        matches!(self.origin, Origin::Policy(..))
    }

    /// As [`PinnedLibrary::login_for`](sealkv_authority::PinnedLibrary::login_for).
    pub fn login_for(&self, caller: &User, function: &[u8]) -> Option<Login> {
        let Origin::Policy(settings, place) = &self.origin else { return None };
        settings.libraries[*place].login_for(caller, function)
    }
}

impl Catalog {
    pub fn function(&self, name: &[u8]) -> Option<(&LoadedLibrary, &Function)> {
        let name = Some(name).filter(|name| name.len() <= LABEL_LEN)?.to_ascii_lowercase();
        let (loaded, place) = self.functions.get(&name)?;
        Some((loaded, &loaded.library.functions[*place]))
    }

    pub fn is_pinned(&self, name: &[u8]) -> bool {
        self.pinned.iter().any(|loaded| loaded.library.name.as_bytes() == name)
    }

    /// Every library, less those that a pinned one of the same name hides.
    pub fn libraries(&self) -> impl Iterator<Item = &Arc<LoadedLibrary>> + Clone {
        let loaded = self.loaded.iter().filter(|(name, _)| !self.is_pinned(name.as_bytes()));
        self.pinned.iter().chain(loaded.map(|(_, loaded)| loaded))
    }

    /// Adds a library, unless its name or that of a function is taken.
    pub fn add(&mut self, loaded: LoadedLibrary, replace: bool) -> Outcome {
        let name = loaded.library.name.clone();
        if self.is_pinned(name.as_bytes()) {
            return Err(pinned(name.as_bytes()));
        } else if !replace && self.loaded.contains_key(&name) {
            return Err(quoting("ERR Library '", name.as_bytes(), "' already exists"));
        } else if self.loaded.len() >= MOST_LIBRARIES && !self.loaded.contains_key(&name) {
            return Err(too_many());
        }
        for function in &loaded.library.functions {
            if self
                .function(function.name.as_bytes())
                .is_some_and(|(it, _)| it.library.name != name)
            {
                return Err(quoting("ERR Function ", function.name.as_bytes(), " already exists"));
            }
        }
        self.loaded.insert(name, Arc::new(loaded));
        self.index();
        Ok(())
    }

    pub fn forget_loaded(&mut self) {
        self.loaded.clear();
        self.index();
    }

    /// Stores the loaded libraries, and puts this catalog in force.
    pub fn save(mut self, cx: &mut Context<'_, '_>) -> Outcome {
        let size = |catalog: &Self| catalog.loaded.values().map(|it| it.code.size()).sum::<usize>();
        let before = lock(&cx.shared.scripts.catalog).as_deref().map_or(0, size);
        if size(&self) > before.max(cx.budget().limit() / CODE_SHARE) {
            return Err(Failure::limit("OOM the enclave has no room for more libraries"));
        }
        let mut stored = Collection::new(key(cx), Kind::Hash);
        for (name, loaded) in &self.loaded {
            stored.put(cx.keyspace, name.as_bytes(), &loaded.code.text)?;
        }
        stored.save(cx.keyspace)?;
        self.index();
        *lock(&cx.shared.scripts.catalog) = Some(Arc::new(self));
        Ok(())
    }

    /// The first to claim a name has it, so a pinned function is never replaced.
    fn index(&mut self) {
        let mut functions = BTreeMap::new();
        for loaded in self.libraries() {
            for (place, function) in loaded.library.functions.iter().enumerate() {
                let name = function.name.to_ascii_lowercase().into_bytes();
                functions.entry(name).or_insert_with(|| (loaded.clone(), place));
            }
        }
        self.functions = functions;
    }
}

/// The catalog in force. All shards must be held.
pub(super) fn open(cx: &mut Context<'_, '_>) -> Outcome<Arc<Catalog>> {
    // Looking it up also holds the reply until the last change to it is committed.
    let key = key(cx);
    cx.keyspace.entry(key)?;
    let revision = (cx.shared.authority.revision(), cx.keyspace.partition().system_replays());
    let slot = &cx.shared.scripts.catalog;
    lock(slot).take_if(|catalog| catalog.revision != revision);
    if let Some(catalog) = lock(slot).clone() {
        return Ok(catalog);
    }
    let mut catalog = Catalog { revision, ..Catalog::default() };
    let settings = cx.shared.authority.settings().ok_or(NO_KEY)?;
    for (place, pinned) in settings.libraries.iter().enumerate() {
        let origin = Origin::Policy(settings.clone(), place);
        let loaded = LoadedLibrary::load(cx, pinned.source.as_bytes(), origin)?;
        catalog.pinned.push(Arc::new(loaded));
    }
    let stored = cx.keyspace.collection(key, &[Kind::Hash])?;
    let (mut ranks, mut batch) = (0..stored.len(), Batch::new(cx.budget()));
    while stored.next_batch(cx.keyspace, &mut ranks, &mut batch)? {
        for (name, text) in batch.pairs() {
            let loaded = LoadedLibrary::reopen(cx, name, text)?;
            catalog.loaded.insert(loaded.library.name.clone(), Arc::new(loaded));
        }
    }
    catalog.index();
    Ok(lock(slot).insert(Arc::new(catalog)).clone())
}

/// Removes the loaded libraries without reading them, so it works when they do not fit.
pub(super) fn clear(cx: &mut Context<'_, '_>) -> Outcome {
    let key = key(cx);
    cx.keyspace.entry(key)?.remove()?;
    *lock(&cx.shared.scripts.catalog) = None;
    Ok(())
}

pub(super) fn pinned(name: &[u8]) -> Failure {
    quoting("ERR Library '", name, "' is pinned by the owner's policy")
}

pub(super) fn too_many() -> Failure {
    Failure::made_limit(format!("ERR there cannot be more than {MOST_LIBRARIES} libraries"))
}

fn key(cx: &mut Context<'_, '_>) -> Key<'static> {
    cx.keyspace.partition().system_key(cx.admitted, sealkv_engine::LIBRARIES)
}

/// Compiled code is found by its digest. One author can make two texts with the same SHA-1, and so
/// could have a twin run with a pinned library's rights. No client sees a library's digest.
fn source_of(text: &[u8]) -> Source<'_> {
    let hash = sealkv_attest::sha256(text);
    Source { digest: Digest::from_bytes(std::array::from_fn(|at| hash[at])), text }
}
