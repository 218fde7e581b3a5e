//! Compiled code, of which the least recently used goes first.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::rc::Rc;

use rilua::vm::meter::Meter;
use rilua::vm::proto::ProtoRef;
use rilua::{LuaError, compiler};
use sealkv_budget::{Budget, Charge};

use crate::{Digest, Failure, Flags, Limits, Source, shebang};

/// An entry's share of the map's nodes, which may be half empty, and a library's name.
const ENTRY_COST: usize = 768;

/// The same text is read differently as each.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Kind {
    Script,
    Library,
}

pub(crate) struct Cache {
    entries: BTreeMap<(Kind, Digest), Compiled>,
    budget: Budget,
    capacity: usize,
    size: usize,
    uses: u64,
}

pub(crate) struct Compiled {
    pub code: ProtoRef,
    /// A script's, if it has a shebang.
    pub flags: Option<Flags>,
    /// A library's.
    pub name: String,
    last_use: u64,
    charge: Charge,
}

impl Cache {
    pub fn new(budget: &Budget, capacity: usize) -> Self {
        Self { entries: BTreeMap::new(), budget: budget.clone(), capacity, size: 0, uses: 0 }
    }

    /// The compiled form of `source`. The cache may be too large until [`Self::trim`] is called.
    pub fn get(
        &mut self,
        kind: Kind,
        source: Source<'_>,
        meter: &Rc<Meter>,
        limits: Limits,
    ) -> Result<&mut Compiled, Failure> {
        let compiled = match self.entries.entry((kind, source.digest)) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                let used = meter.used();
                meter.start(limits.steps, limits.bytes);
                let compiled = compile(kind, source.text, meter, &self.budget);
                meter.settle(used);
                let compiled = entry.insert(compiled?);
                self.size += compiled.charge.bytes();
                compiled
            }
        };
        self.uses += 1;
        compiled.last_use = self.uses;
        Ok(compiled)
    }

    /// Brings the cache within its capacity.
    pub fn trim(&mut self) {
        if self.size <= self.capacity {
            return;
        }
        // What can never fit must not push the rest out.
        self.retain(|compiled, capacity| compiled.charge.bytes() <= capacity);
        while self.size > self.capacity {
            let uses = self.entries.values().map(|compiled| compiled.last_use);
            let oldest = uses.min().unwrap_or(0);
            self.retain(|compiled, _| compiled.last_use > oldest);
        }
    }

    pub fn clear(&mut self) {
        self.retain(|_, _| false);
    }

    fn retain(&mut self, keep: impl Fn(&Compiled, usize) -> bool) {
        self.entries.retain(|_, compiled| keep(compiled, self.capacity));
        self.size = self.entries.values().map(|compiled| compiled.charge.bytes()).sum();
    }
}

fn compile(
    kind: Kind,
    text: &[u8],
    meter: &Rc<Meter>,
    budget: &Budget,
) -> Result<Compiled, Failure> {
    let (flags, name, text) = match kind {
        Kind::Script => {
            shebang::of_script(text).map(|(flags, text)| (flags, String::new(), text))?
        }
        Kind::Library => shebang::of_library(text).map(|(name, text)| (None, name, text))?,
    };
    let (chunk, refusal) = match kind {
        Kind::Script => ("@user_script", "Error compiling script (new function): "),
        Kind::Library => ("@user_function", "Error compiling function: "),
    };
    let code = compiler::compile(text, chunk, meter).map_err(|error| match error {
        LuaError::Syntax(error) => Failure::invalid(refusal, &error.to_lua_bytes()),
        other => other.into(),
    })?;
    let charge = budget.charge(code.heap_size() + ENTRY_COST).map_err(|_| LuaError::Memory)?;
    Ok(Compiled { code, flags, name, last_use: 0, charge })
}
