//! The owner's folder.
//!
//! | File | Holds |
//! |---|---|
//! | `store.toml` | the folder's format version, the store's id, and what it admits |
//! | `ca.crt`, `ca.key` | the store's certificate authority |
//! | `keeper.key` | the key that enclaves pin |
//! | `data-keys.toml` | each generation of the key for stored data |
//! | `record.redb` | the keeper's record; or `record.toml`, which says where in etcd it is |
//! | `policy.toml` | the policy, which is the only file to edit |
//! | `policy.version` | the last version in the record that the policy matched |
//! | `policy.replaced` | the policy from before another keeper's last took its place |

use std::fmt::Display;
use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer};
use sealkv_attest::{Identity, Key};
use sealkv_config::FileError;
use sealkv_config::store::{Admits, StoreFile};
use sealkv_protocol::message::DataKey;
use zeroize::Zeroizing;

use crate::certificates::{Authority, certificate_pem, key_pem};
use crate::credentials::Credentials;
use crate::data_keys;
use crate::error::StoreError;
use crate::files::{create_file, inaccessible, sync_folder};
use crate::record::{EtcdConfig, RecordClient};

const STORE: &str = "store.toml";
const CA_CERTIFICATE: &str = "ca.crt";
const CA_KEY: &str = "ca.key";
const KEEPER_KEY: &str = "keeper.key";

/// A store's identity and keys.
pub struct Store {
    folder: PathBuf,
    admits: Admits,
    ca_certificate: Vec<u8>,
    pub(crate) credentials: Arc<Credentials>,
}

impl Store {
    /// Makes a new store in `folder`, which must not exist. It appears whole or not at all.
    pub fn create(folder: &Path, admits: Admits, policy: &str) -> Result<Self, StoreError> {
        if folder.symlink_metadata().is_ok() {
            return Err(StoreError::Exists(folder.into()));
        }
        write_new(folder, admits, policy).map_err(|error| inaccessible(folder, error))?;
        Self::open(folder)
    }

    /// Reads the store in `folder`.
    pub fn open(folder: &Path) -> Result<Self, StoreError> {
        if folder.join(STORE).try_exists().is_ok_and(|exists| !exists) {
            return Err(StoreError::Missing(folder.into()));
        }
        let StoreFile { id, admits } = StoreFile::read(&folder.join(STORE))?;
        let (ca_key, keeper_key) =
            (read_key(&folder.join(CA_KEY))?, read_key(&folder.join(KEEPER_KEY))?);
        let credentials = Arc::new(Credentials::new(id, admits, ca_key, keeper_key));
        warn_if_exposed(&folder.join(data_keys::FILE_NAME));
        data_keys::read(folder)?;
        Ok(Self {
            folder: folder.into(),
            admits,
            ca_certificate: read_ca_certificate(
                &folder.join(CA_CERTIFICATE),
                &credentials.authority,
            )?,
            credentials,
        })
    }

    /// What an enclave of this store must be started with. It is no secret.
    pub fn identity(&self) -> Identity {
        self.credentials.identity()
    }

    /// What the store was made to admit.
    pub fn admits(&self) -> Admits {
        self.admits
    }

    /// The certificate that clients trust, as PEM.
    pub fn ca_certificate(&self) -> String {
        certificate_pem(&self.ca_certificate)
    }

    /// Where the policy is.
    pub fn policy_file(&self) -> PathBuf {
        self.folder.join(sealkv_config::policy::FILE_NAME)
    }

    /// Replaces the policy, whole or not at all, and keeps the old one.
    pub(crate) fn save_policy(&self, text: &str) -> io::Result<()> {
        // Not the link, if it is one.
        let file = self.policy_file().canonicalize()?;
        let folder = file.parent().unwrap_or(&self.folder);
        let mut draft = tempfile::NamedTempFile::new_in(folder)?;
        draft.write_all(text.as_bytes()).and(draft.as_file().sync_all())?;
        fs::copy(&file, self.folder.join("policy.replaced"))?;
        draft.persist(&file)?;
        sync_folder(folder)
    }

    /// Every generation of the key for stored data, oldest first, as they are now.
    pub fn data_keys(&self) -> Result<Vec<DataKey>, FileError> {
        data_keys::read(&self.folder)
    }

    /// Adds a generation, which a running keeper passes on. Returns its number.
    pub fn rotate(&self) -> Result<u32, StoreError> {
        // Without the lock, one of two concurrent rotations could replace a key that is in use.
        let guard = File::open(self.folder.join(STORE)).and_then(|it| it.lock().map(|()| it));
        let _guard = guard.map_err(|error| inaccessible(&self.folder, error))?;
        data_keys::add(&self.folder, &self.data_keys()?)
            .map_err(|it| inaccessible(&self.folder, it))
    }

    /// Opens the store's record. The caller must hold the store's [lock](Self::lock).
    pub fn open_record(&self) -> Result<RecordClient, StoreError> {
        RecordClient::open(&self.folder, self.identity().store)
    }

    /// Moves the store's record to etcd, where standby keepers can share it.
    pub fn move_record_to_etcd(
        &self,
        record: RecordClient,
        config: &EtcdConfig,
    ) -> Result<RecordClient, StoreError> {
        record.move_to_etcd(&self.folder, self.identity().store, config)
    }

    pub(crate) fn folder(&self) -> &Path {
        &self.folder
    }

    /// Keeps other keepers out of the folder until the file is dropped. Two would take the enclave
    /// from each other without end.
    pub fn lock(&self) -> Result<File, StoreError> {
        let file = File::open(&self.folder).map_err(|error| inaccessible(&self.folder, error))?;
        match file.try_lock() {
            Ok(()) => Ok(file),
            Err(fs::TryLockError::WouldBlock) => Err(StoreError::Busy(self.folder.clone())),
            Err(error) => Err(inaccessible(&self.folder, error)),
        }
    }
}

fn write_new(
    folder: &Path,
    admits: Admits,
    policy: &str,
) -> Result<(), Box<dyn std::error::Error>> {
    let mut id = [0; 16];
    getrandom::fill(&mut id)?;
    let credentials = Credentials::generate(id, admits)?;

    let folder = std::path::absolute(folder)?;
    let parent = folder.parent().ok_or("it has no parent folder")?;
    fs::create_dir_all(parent)?;
    let draft =
        tempfile::Builder::new().permissions(Permissions::from_mode(0o700)).tempdir_in(parent)?;
    let write = |name, text: &str| create_file(&draft.path().join(name), 0o600, text);
    write(STORE, &StoreFile { id, admits }.render())?;
    write(CA_CERTIFICATE, &certificate_pem(&credentials.root(SystemTime::now())?))?;
    write(CA_KEY, &key_pem(&credentials.authority.key))?;
    write(KEEPER_KEY, &key_pem(&credentials.keeper_key))?;
    data_keys::add(draft.path(), &[])?;
    RecordClient::create(draft.path())?;
    write(sealkv_config::policy::FILE_NAME, policy)?;
    sync_folder(draft.path())?;
    // This fails, rather than replaces, if another store has appeared meanwhile.
    fs::rename(draft.path(), &folder)?;
    let _moved = draft.keep();
    Ok(sync_folder(parent)?)
}

fn read_key(path: &Path) -> Result<Key, StoreError> {
    warn_if_exposed(path);
    let der = PrivatePkcs8KeyDer::from_pem_file(path).map_err(|error| damaged(path, error))?;
    Key::from_pkcs8(Zeroizing::new(der).secret_pkcs8_der()).map_err(|error| damaged(path, error))
}

fn read_ca_certificate(path: &Path, authority: &Authority) -> Result<Vec<u8>, StoreError> {
    let der = CertificateDer::from_pem_file(path).map_err(|error| damaged(path, error))?;
    let (_, root) =
        x509_parser::parse_x509_certificate(&der).map_err(|error| damaged(path, error))?;
    let name = root.subject().iter_common_name().next().and_then(|name| name.as_str().ok());
    if name != Some(&authority.name) {
        let problem = format!(
            "it is not for the store that {STORE} describes; a store's id and what it admits are \
             fixed, so undo the edit, or make a new store"
        );
        return Err(unusable(path, problem));
    }
    if root.public_key().raw != authority.key.spki() {
        return Err(unusable(path, format!("it is not for {CA_KEY}; restore both from a backup")));
    }
    Ok(der.to_vec())
}

fn damaged(path: &Path, problem: impl Display) -> StoreError {
    unusable(path, format!("{problem}; check its permissions, or restore it from a backup"))
}

fn warn_if_exposed(path: &Path) {
    if path.metadata().is_ok_and(|file| file.permissions().mode() & 0o077 != 0) {
        tracing::warn!("other users have access to {}; `chmod 600` it", path.display());
    }
}

fn unusable(path: &Path, problem: impl Display) -> StoreError {
    StoreError::Unusable(path.into(), problem.to_string())
}
