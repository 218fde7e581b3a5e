//! Paying ahead, for work that others must not be able to stop halfway.

use std::cell::Cell;
use std::marker::PhantomData;
use std::sync::Arc;

use crate::{Budget, Charge, OverBudget};

thread_local! {
    /// The address of the account that this thread has a deposit in, and its size.
    #[allow(clippy::missing_const_for_thread_local, reason = "misfires on the SGX target")]
    static HELD: Cell<Option<(usize, usize)>> = const { Cell::new(None) };
}

/// Bytes that are charged and not allocated. Until this is dropped, the thread that made it may
/// pass the budget's limit by as much, so what is allocated still stays within it.
#[must_use]
pub struct Deposit {
    /// None within an earlier deposit.
    charge: Option<Charge>,
    _same_thread: PhantomData<*const ()>,
}

impl Budget {
    /// Makes sure that this thread can charge `bytes` more. If it has a deposit already, that
    /// stands for both.
    pub fn deposit(&self, bytes: usize) -> Result<Deposit, OverBudget> {
        let charge = HELD.get().is_none().then(|| self.charge(bytes)).transpose()?;
        if charge.is_some() {
            HELD.set(Some((Arc::as_ptr(&self.0).addr(), bytes)));
        }
        Ok(Deposit { charge, _same_thread: PhantomData })
    }
}

impl Drop for Deposit {
    fn drop(&mut self) {
        if self.charge.is_some() {
            HELD.set(None);
        }
    }
}

/// Whether this thread's deposit lets it bring `budget` to `total`.
#[cold]
pub(crate) fn covers(budget: &Budget, total: usize) -> bool {
    HELD.get().is_some_and(|(account, bytes)| {
        account == Arc::as_ptr(&budget.0).addr() && total.saturating_sub(bytes) <= budget.limit()
    })
}
