//! What the keeper has given the server.

use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use sealkv_engine::{Config, RootKey, Store, lock};
use sealkv_policy::message::{CertificateChain, DataKey};
use sealkv_policy::{MAX_CLIENTS, Policy};

use crate::Server;
use crate::acl::Users;

/// Empty until the keeper has been heard.
pub(crate) struct Provisioned {
    store: OnceLock<Store>,
    settings: Mutex<Option<Arc<Settings>>>,
    /// Counts changes to `settings`, so that connections need not lock them to see that none came.
    revision: AtomicU64,
    max_clients: AtomicU32,
    data_keys: Mutex<Vec<DataKey>>,
}

/// The policy in force.
pub(crate) struct Settings {
    pub users: Users,
    pub lease: sealkv_policy::Lease,
}

impl Default for Provisioned {
    fn default() -> Self {
        Self {
            store: OnceLock::new(),
            settings: Mutex::default(),
            revision: 0.into(),
            max_clients: MAX_CLIENTS.into(),
            data_keys: Mutex::default(),
        }
    }
}

impl Provisioned {
    #[inline]
    pub fn store(&self) -> Option<&Store> {
        self.store.get()
    }

    pub fn settings(&self) -> Option<Arc<Settings>> {
        lock(&self.settings).clone()
    }

    #[inline]
    pub fn revision(&self) -> u64 {
        self.revision.load(Ordering::Acquire)
    }

    pub fn max_clients(&self) -> usize {
        self.max_clients.load(Ordering::Relaxed) as usize
    }

    /// The newest generation of data key that the enclave holds.
    pub fn key_generation(&self) -> u32 {
        lock(&self.data_keys).last().map_or(0, |key| key.generation)
    }
}

impl Server {
    /// Takes all that is needed to serve, or nothing. Returns true the first time.
    pub(crate) fn provision(
        &self,
        data_keys: Vec<DataKey>,
        policy: &Policy,
        chain: CertificateChain,
    ) -> Result<bool, String> {
        let settings = self.check(policy)?;
        self.credentials.install(chain)?;
        self.install(settings, policy);
        *lock(&self.provisioned.data_keys) = data_keys;
        let mut first = false;
        self.provisioned.store.get_or_init(|| {
            first = true;
            let config =
                Config { workers: self.workers(), cache_bytes: policy.cache_bytes as usize };
            Store::new(&RootKey::new(self.draw()), self.memory.clone(), config)
        });
        Ok(first)
    }

    pub(crate) fn change_policy(&self, policy: &Policy) -> Result<(), String> {
        self.check(policy).map(|settings| self.install(settings, policy))
    }

    fn check(&self, policy: &Policy) -> Result<Settings, String> {
        if policy.cache_bytes > self.shares.cache as u64 {
            return Err(format!(
                "a cache of {} bytes does not fit this image, which has room for {}; lower `cache`, or build the image with a larger heap",
                policy.cache_bytes, self.shares.cache
            ));
        }
        Ok(Settings { users: Users::new(&policy.users)?, lease: policy.lease })
    }

    fn install(&self, settings: Settings, policy: &Policy) {
        *lock(&self.provisioned.settings) = Some(Arc::new(settings));
        self.provisioned.max_clients.store(policy.max_clients.min(MAX_CLIENTS), Ordering::Relaxed);
        self.provisioned.revision.fetch_add(1, Ordering::Release);
    }
}
