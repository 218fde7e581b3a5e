//! One connection to an attested enclave, as `sealkv_policy::message` specifies it.

use std::io::{self, ErrorKind};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use sealkv_attest::verify::{Channel, Evidence, Refusal};
use sealkv_policy::Policy;
use sealkv_policy::message::{self, BadMessage, ToEnclave, ToKeeper};

use crate::keeper::{Interruption, Keeper, TICK};
use crate::settings::Settings;

/// How long the enclave may take to set up its cache and answer the first message.
const PROVISION_TIMEOUT: Duration = Duration::from_secs(30);
/// How overdue a challenge may be before the connection counts as dead.
const SILENCE: Duration = Duration::from_secs(5);

pub(crate) struct Session {
    line: Line,
    /// The policy that the enclave has confirmed.
    applied: Policy,
    /// One that it has been sent and has yet to answer.
    offered: Option<Policy>,
    renewal: Renewal,
}

/// Each certificate rests on a fresh verification, so news from Intel reaches a running store.
/// The times are by the wall clock, like the certificate's, so they hold across a suspend.
struct Renewal {
    due: SystemTime,
    expires: SystemTime,
    /// On its own thread, because a slow collateral service must not hold up heartbeats.
    verifying: Option<JoinHandle<Result<Evidence, Refusal>>>,
}

impl Session {
    /// Hands over the keys, the policy and a certificate.
    pub fn open(channel: Channel, keeper: &Keeper) -> Result<Self, Interruption> {
        let Settings { policy, certificate, .. } = &keeper.watch.settings;
        let mut line = Line { channel, inbox: Vec::new(), heard: Instant::now() };
        line.send(&ToEnclave::Provision {
            data_keys: keeper.store.data_keys.clone(),
            policy: policy.clone(),
            certificate: vec![keeper.store.authority.issue(line.channel.evidence(), certificate)?],
        })?;
        let started_empty = loop {
            match line.receive(PROVISION_TIMEOUT)? {
                Some(ToKeeper::Provisioned { started_empty }) => break started_empty,
                Some(ToKeeper::Refused { reason }) => return Err(Interruption::Rejected(reason)),
                Some(_) => return Err(BadMessage::Malformed.into()),
                None => {}
            }
        };
        let quote = line.channel.evidence().quote();
        let (mrenclave, platform) = (hex::encode(quote.report.mrenclave), &quote.platform);
        if started_empty {
            tracing::warn!(%mrenclave, %platform, "provisioned a new enclave, which started empty");
        } else {
            tracing::info!(%mrenclave, %platform, "resumed the enclave, which kept its data");
        }
        let renewal = Renewal::after(certificate.lifetime);
        Ok(Self { line, applied: policy.clone(), offered: None, renewal })
    }

    /// Serves the enclave until something interrupts.
    pub fn attend(mut self, keeper: &mut Keeper) -> Interruption {
        loop {
            let step = (self.answer(keeper))
                .and_then(|()| self.follow_policy(keeper))
                .and_then(|()| self.renew(keeper));
            if let Err(interruption) = step {
                return interruption;
            }
        }
    }

    fn answer(&mut self, keeper: &mut Keeper) -> Result<(), Interruption> {
        let heartbeat = Duration::from_millis(self.applied.lease.heartbeat_millis);
        match self.line.receive(heartbeat + SILENCE)? {
            None => {}
            Some(ToKeeper::Challenge(nonce)) => {
                let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
                self.line
                    .send(&ToEnclave::Heartbeat { nonce, unix_millis: now.as_millis() as u64 })?;
            }
            Some(ToKeeper::PolicyApplied) => {
                self.applied = self.offered.take().ok_or(BadMessage::Malformed)?;
                tracing::info!("the enclave applied the new policy");
            }
            Some(ToKeeper::Refused { reason }) => {
                let Some(offered) = self.offered.take() else {
                    return Err(Interruption::Rejected(reason));
                };
                tracing::error!("keeping the old policy: {}", Interruption::Rejected(reason));
                // Or the next connection would offer it again, and the store would stay locked.
                if keeper.watch.settings.policy == offered {
                    keeper.watch.settings.policy = self.applied.clone();
                }
            }
            Some(ToKeeper::Provisioned { .. }) => return Err(BadMessage::Malformed.into()),
        }
        Ok(())
    }

    fn follow_policy(&mut self, keeper: &mut Keeper) -> Result<(), Interruption> {
        if let Some(old) = keeper.watch.poll() {
            let new = &keeper.watch.settings;
            new.rules.check(self.line.channel.evidence().quote())?;
            let is_stale = old.certificate != new.certificate
                || old.collateral != new.collateral
                || old.rules != new.rules;
            if is_stale {
                self.renewal.due = SystemTime::now();
                self.renewal.verifying = None;
            }
        }
        let policy = &keeper.watch.settings.policy;
        if self.offered.is_none() && *policy != self.applied {
            self.line.send(&ToEnclave::Policy(policy.clone()))?;
            self.offered = Some(policy.clone());
        }
        Ok(())
    }

    fn renew(&mut self, keeper: &Keeper) -> Result<(), Interruption> {
        let now = SystemTime::now();
        let Some(finished) = self.renewal.verifying.take_if(|thread| thread.is_finished()) else {
            if self.renewal.verifying.is_none() && now >= self.renewal.due {
                let (verifier, evidence) =
                    (keeper.verifier(), self.line.channel.evidence().clone());
                let verify = move || verifier.verify(evidence.certificate(), now);
                self.renewal.verifying = Some(thread::spawn(verify));
            }
            return Ok(());
        };
        let settings = &keeper.watch.settings.certificate;
        match finished.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)) {
            Ok(evidence) => {
                let certificate = keeper.store.authority.issue(&evidence, settings)?;
                self.line.send(&ToEnclave::Certificate(vec![certificate]))?;
                self.renewal = Renewal::after(settings.lifetime);
                tracing::info!("renewed the enclave's certificate");
            }
            Err(outage @ Refusal::Collateral { .. }) if now < self.renewal.expires => {
                tracing::warn!("cannot renew the enclave's certificate yet: {outage}");
                self.renewal.due = now + (settings.lifetime / 20).min(Duration::from_mins(1));
            }
            Err(refusal) => return Err(refusal.into()),
        }
        Ok(())
    }
}

impl Renewal {
    /// For a certificate issued just now.
    fn after(lifetime: Duration) -> Self {
        let now = SystemTime::now();
        Self { due: now + lifetime / 2, expires: now + lifetime, verifying: None }
    }
}

/// Messages over the channel.
struct Line {
    channel: Channel,
    inbox: Vec<u8>,
    heard: Instant,
}

impl Line {
    fn send(&mut self, message: &ToEnclave) -> Result<(), Interruption> {
        Ok(self.channel.send(&message::encode(message)?)?)
    }

    /// The next message, if one comes within a tick. Silence for longer than `patience` is an error.
    fn receive(&mut self, patience: Duration) -> Result<Option<ToKeeper>, Interruption> {
        let mut next = message::decode(&self.inbox)?;
        if next.is_none() {
            self.channel.receive(&mut self.inbox, TICK)?;
            next = message::decode(&self.inbox)?;
        }
        match next {
            Some((message, len)) => {
                self.inbox.drain(..len);
                self.heard = Instant::now();
                Ok(Some(message))
            }
            None if self.heard.elapsed() > patience => {
                Err(io::Error::new(ErrorKind::TimedOut, "it has gone silent").into())
            }
            None => Ok(None),
        }
    }
}
