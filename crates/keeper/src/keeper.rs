//! The keeper's state machine. Each step serves all the hosts, and waits for none of them.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rustls::sign::CertifiedKey;
use sealkv_policy::Durability;
use sealkv_protocol::message::DataKey;

use crate::credentials::Credentials;
use crate::environment::Environment;
use crate::error::{Interruption, StoreError};
use crate::link::TICK;
use crate::member::Member;
use crate::record::RecordClient;
use crate::replication::{self, Failover};
use crate::session::Session;
use crate::shared::Shared;
use crate::status::SharedStatus;

/// The wait of a step while a member has something to do that no socket will announce.
const SHORT_TICK: Duration = Duration::from_millis(2);
const KEYS_INTERVAL: Duration = Duration::from_millis(200);

/// Attests and provisions one store's enclaves, answers their challenges, records the primary's
/// commits, and replaces a primary that is lost.
pub struct Keeper {
    shared: Shared,
    status: SharedStatus,
    certificate: Arc<CertifiedKey>,
    /// The one host, for as long as the policy lists none.
    address: Option<String>,
    members: Vec<Member>,
    failover: Failover,
    /// When it last took a step, read the data keys, sent the roster, and updated its status.
    stepped: Instant,
    keys_read: Instant,
    announced: Instant,
    described: Instant,
    is_leaving: bool,
    has_left: bool,
}

impl Keeper {
    /// Reads the policy and the data keys. It waits if the policy file is being written. `address` is
    /// the host's `HOST:PORT`, for a policy that lists none.
    pub fn new(
        credentials: Arc<Credentials>,
        record: RecordClient,
        env: Box<dyn Environment>,
        address: Option<String>,
    ) -> Result<Self, StoreError> {
        let shared = Shared::new(credentials, record, env)?;
        if address.is_none() && shared.replication().is_none() {
            return Err(StoreError::NoHost);
        }
        let now = shared.env.instant();
        let mut keeper = Self {
            certificate: shared.credentials.for_keeper()?,
            shared,
            status: SharedStatus::default(),
            address,
            members: Vec::new(),
            failover: Failover::default(),
            stepped: now,
            keys_read: now,
            announced: now,
            described: now,
            is_leaving: false,
            has_left: false,
        };
        keeper.list_members();
        Ok(keeper)
    }

    /// Begins to stop. The next steps finish the commits in flight, for three seconds at most, then
    /// close the connections and give the lead to any standby.
    pub fn leave(&mut self) {
        self.is_leaving = true;
    }

    /// Whether it has finished leaving. A step then does nothing.
    pub fn has_left(&self) -> bool {
        self.has_left
    }

    /// Whether it has a session with a primary.
    pub fn has_session(&self) -> bool {
        self.members.iter().any(Member::is_primary)
    }

    /// Steps until there is a session with a primary, or until the first interruption.
    pub(crate) fn provision(&mut self) -> Result<(), Interruption> {
        self.shared.is_quiet = true;
        while !self.has_session() {
            self.step().pop().map_or(Ok(()), |(_, interruption)| Err(interruption))?;
        }
        self.shared.is_quiet = false;
        Ok(())
    }

    /// The status, which it updates as it steps.
    pub(crate) fn status(&self) -> SharedStatus {
        self.status.clone()
    }

    /// Waits a tick for news, and does all that is due. Returns each host that it must dial again,
    /// with the cause. It does so once a pause has passed, or the policy has changed.
    pub fn step(&mut self) -> Vec<(String, Interruption)> {
        if self.has_left {
            return Vec::new();
        }
        self.shared.env.wait(if self.members.iter().any(Member::is_impatient) {
            SHORT_TICK
        } else {
            TICK
        });
        let now = self.shared.env.instant();
        // While the keeper itself is held up, no host's silence counts.
        let passed = (now - std::mem::replace(&mut self.stepped, now)).min(2 * TICK);
        self.shared.watcher.poll(&*self.shared.env);
        if !self.is_leaving {
            self.list_members();
        }
        for member in &mut self.members {
            if !self.is_leaving || member.session().is_some() {
                member.advance(&mut self.shared, &self.certificate, passed);
            }
        }
        self.keep_up(now);
        if !self.is_leaving {
            self.failover.tend(&mut self.members, &mut self.shared, passed);
        }
        self.serve(now);
        // Under load there are thousands of steps in a second.
        if now - self.described >= SHORT_TICK
            || self.members.iter().any(|it| it.interruption.is_some())
        {
            self.status.describe(&self.members, &self.shared);
            self.described = now;
        }
        let news =
            |it: &mut Member| it.interruption.take().map(|cause| (it.address.clone(), cause));
        let interruptions = self.members.iter_mut().filter_map(news).collect();
        if self.is_leaving {
            self.drain(now);
        }
        interruptions
    }

    /// Brings the members in line with the policy. A primary that it no longer lists stays until it
    /// has handed over.
    fn list_members(&mut self) {
        let (listed, keeps_primary) = match self.shared.replication() {
            Some(replication) => (&replication.hosts[..], true),
            None => {
                let first = self.members.first().filter(|_| self.address.is_none());
                let stays = self.members.iter().find(|it| it.is_primary()).or(first);
                if let Some(member) = stays.filter(|it| Some(&it.address) != self.address.as_ref())
                {
                    self.address = Some(member.address.clone());
                }
                (self.address.as_slice(), false)
            }
        };
        if !self.members.iter().map(|it| &it.address).eq(listed) {
            let (mut old, now) = (std::mem::take(&mut self.members), self.shared.env.instant());
            for address in listed {
                let known = old.extract_if(.., |member| member.address == *address).next();
                self.members.push(known.unwrap_or_else(|| Member::new(address.clone(), now)));
            }
            self.members.extend(old.into_iter().filter(|it| keeps_primary && it.is_primary()));
        }
    }

    /// Replicas get a key before the primary does, and a policy only once the primary has taken it.
    fn keep_up(&mut self, now: Instant) {
        let mut keys = Vec::<DataKey>::new();
        if now - self.keys_read >= KEYS_INTERVAL
            && self.members.iter().any(|it| it.session().is_some())
        {
            // A file that cannot be read is reported when a connection needs it.
            (keys, self.keys_read) = (self.shared.releasable_keys().unwrap_or_default(), now);
        }
        let is_taken =
            self.members.len() == 1 || self.primary().is_none_or(|it| it.has_policy(&self.shared));
        for is_primary in [false, true] {
            for member in self.members.iter_mut().filter(|it| it.is_primary() == is_primary) {
                let may_offer = is_primary || is_taken;
                member.in_session(&mut self.shared, |it, keeper, _| {
                    it.keep_up(keeper, &keys, may_offer)
                });
            }
        }
    }

    /// Answers the enclaves: first the primary, whose commits the replicas then hear of.
    fn serve(&mut self, now: Instant) {
        let is_untold = self.members.iter().filter_map(Member::session).any(Session::is_untold);
        if is_untold || now - self.announced >= TICK || self.failover.take_news() {
            replication::announce(&mut self.members, &mut self.shared, &self.failover);
            self.announced = now;
        }
        let claims = replication::claims(&self.members);
        for member in self.members.iter_mut().filter(|member| member.is_primary()) {
            member.in_session(&mut self.shared, |session, keeper, address| {
                let copies = replication::place(keeper, session, address, &claims)?;
                session.serve_primary(keeper, &claims, copies - 1)
            });
        }
        // A primary that was started with durability none journals nothing until its next start.
        let stores = |it: &Session| it.figures.is_some_and(|it| it.durability != Durability::None);
        let may_vouch = self.primary().is_none_or(stores);
        for member in &mut self.members {
            member.in_session(&mut self.shared, |it, keeper, address| {
                it.serve_replica(keeper, address, may_vouch && !it.is_untold())
            });
        }
    }

    fn drain(&mut self, now: Instant) {
        let primary = self.members.iter_mut().find(|member| member.is_primary());
        let drained =
            primary.and_then(|it| it.in_session(&mut self.shared, |it, _, _| it.drain(now)));
        if drained != Some(false) {
            self.members.clear();
            self.shared.resign();
            self.has_left = true;
        }
    }

    fn primary(&self) -> Option<&Session> {
        self.members.iter().filter_map(Member::session).find(|session| session.term().is_some())
    }
}
