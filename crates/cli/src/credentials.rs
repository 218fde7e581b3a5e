//! `sealkv password` and `sealkv client-cert`: a secret for a user, and its line for the policy.

use std::path::PathBuf;

use sealkv_attest::{Key, sha256};
use sealkv_keeper::certificates::{certificate_pem, client_certificate, key_pem};
use sealkv_keeper::create_file;
use zeroize::Zeroizing;

use crate::failure::Failure;
use crate::init::refuse_existing;

/// Make a random password, and print the line that admits it in a policy's [users.NAME]
#[derive(clap::Args)]
#[command(after_help = "Example:\n  sealkv password app.password")]
pub struct PasswordArgs {
    /// The new file for the password
    file: PathBuf,
}

/// Make a client certificate, and print the line that admits it in a policy's [users.NAME]
#[derive(clap::Args)]
#[command(after_help = "Example:\n  sealkv client-cert app    # writes app.crt and app.key")]
pub struct CertificateArgs {
    /// The new files are NAME.crt and NAME.key
    name: PathBuf,
}

pub fn password(args: PasswordArgs) -> Result<(), Failure> {
    // With 256 random bits, a fast hash with no salt gives a guesser nothing.
    let mut secret = Zeroizing::new([0; 32]);
    getrandom::fill(&mut *secret).map_err(Failure::other)?;
    let password = Zeroizing::new(hex::encode(&secret[..]));
    // No newline, so that the file's contents are the password for any reader.
    create_file(&args.file, 0o600, &password)?;
    print_line("password_sha256", password.as_bytes())
}

pub fn certificate(args: CertificateArgs) -> Result<(), Failure> {
    let Some(name) = args.name.file_name() else {
        return Err(Failure::usage("expected a name for the files, such as `app`"));
    };
    let [certificate_file, key_file] =
        ["crt", "key"].map(|end| args.name.with_added_extension(end));
    refuse_existing(&certificate_file)?;
    let key = Key::generate().map_err(Failure::other)?;
    let certificate = client_certificate(&name.to_string_lossy(), &key).map_err(Failure::other)?;
    create_file(&key_file, 0o600, &key_pem(&key))?;
    create_file(&certificate_file, 0o644, &certificate_pem(&certificate))?;
    print_line("client_key_sha256", key.spki())
}

fn print_line(key: &str, credential: &[u8]) -> Result<(), Failure> {
    crate::print(&format!("{key} = [\"{}\"]", hex::encode(sha256(credential))))
}
