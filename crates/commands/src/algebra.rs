//! Unions, intersections and differences, of sets and of sorted sets.
//!
//! One operand is read a batch at a time while the others are probed, and a result is built in the
//! store. So none of them needs to fit in the enclave.

use std::ops::{ControlFlow, Range};

use sealkv_budget::Buffer;
use sealkv_engine::{Batch, Collection, Key, Keyspace, Kind, Score, stop_if};

use super::prelude::*;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Operation {
    Union,
    Intersection,
    Difference,
}

/// How the scores of one member in several operands become one.
#[derive(Clone, Copy)]
pub(super) enum Aggregate {
    Sum,
    Min,
    Max,
}

#[derive(Clone, Copy)]
pub(super) struct Operand<'a> {
    key: Key<'a>,
    len: usize,
    /// Where it stands among the arguments.
    position: usize,
    pub weight: f64,
}

pub(super) struct Formula<'a> {
    operation: Operation,
    kinds: &'static [Kind],
    pub operands: Buffer<Operand<'a>>,
    pub aggregate: Aggregate,
}

impl Aggregate {
    fn apply(self, a: f64, b: f64) -> f64 {
        match self {
            Self::Sum => or_zero(a + b),
            Self::Min => a.min(b),
            Self::Max => a.max(b),
        }
    }
}

impl<'a> Formula<'a> {
    /// Over the keys at these positions. The result is of the first of `kinds`.
    pub fn new(
        call: &mut Call<'a, '_>,
        operation: Operation,
        kinds: &'static [Kind],
        positions: Range<usize>,
    ) -> Outcome<Self> {
        let mut operands = Buffer::new(call.budget());
        for position in positions {
            let key = call.key(position);
            operands.push(Operand {
                key,
                len: call.keyspace.collection(key, kinds)?.len(),
                position,
                weight: 1.0,
            })?;
        }
        Ok(Self { operation, kinds, operands, aggregate: Aggregate::Sum })
    }

    /// The result, which is stored at the key at `position` only if it is saved.
    pub fn build(mut self, call: &mut Call<'a, '_>, position: usize) -> Outcome<Collection<'a>> {
        let (mut result, aggregate) =
            (Collection::new(call.key(position), self.kinds[0]), self.aggregate);
        self.each(call, |keyspace, member, score| {
            if result.kind() == Kind::Set {
                result.put(keyspace, member, &[])?;
            } else {
                let old = result.score(keyspace, member)?;
                let new = old.map_or(score, |old| aggregate.apply(old.get(), score));
                result.set_score(keyspace, member, old, Score::new(new).ok_or(NOT_FLOAT)?)?;
            }
            Ok(ControlFlow::Continue(()))
        })?;
        Ok(result)
    }

    /// Replies with the size of an intersection, up to `limit` unless that is zero.
    pub fn count(mut self, call: &mut Call<'a, '_>, limit: usize) -> Outcome {
        let mut count = 0;
        self.each(call, |_, _, _| {
            count += 1;
            Ok(stop_if(count == limit))
        })?;
        call.out.count(count);
        Ok(())
    }

    /// Visits each member of the result with its score. A union's come once for each operand.
    fn each(
        &mut self,
        call: &mut Call<'a, '_>,
        mut visit: impl FnMut(&mut Keyspace<'_>, &[u8], f64) -> Outcome<ControlFlow<()>>,
    ) -> Outcome {
        // Smallest first. That is the cheapest to read, and the order in which Redis adds scores.
        if self.operation != Operation::Difference {
            self.operands.sort_unstable_by_key(|operand| (operand.len, operand.position));
        }
        let (read, probed) = self.operands.split_at(if self.operation == Operation::Union {
            self.operands.len()
        } else {
            1
        });
        let (mut batch, mut scores, keyspace) =
            (Batch::new(call.budget()), Vec::new(), &mut *call.keyspace);
        for operand in read {
            let (collection, mut ranks) =
                (keyspace.collection(operand.key, self.kinds)?, 0..operand.len);
            while collection.next_batch(keyspace, &mut ranks, &mut batch)? {
                scores.clear();
                scores.extend(
                    batch
                        .pairs()
                        .map(|(_, value)| Some(or_zero(Score::of(value).get() * operand.weight))),
                );
                for other in probed {
                    self.probe(keyspace, other, &batch, &mut scores)?;
                }
                for ((member, _), score) in batch.pairs().zip(&scores) {
                    if let Some(score) = *score
                        && visit(keyspace, member, score)?.is_break()
                    {
                        return Ok(());
                    }
                }
            }
        }
        Ok(())
    }

    /// Strikes out the members of `batch` that `other` rules out, and adds its scores to the rest.
    fn probe(
        &self,
        keyspace: &mut Keyspace<'_>,
        other: &Operand<'_>,
        batch: &Batch,
        scores: &mut [Option<f64>],
    ) -> Outcome {
        let collection = keyspace.collection(other.key, self.kinds)?;
        for ((member, _), score) in batch.pairs().zip(scores) {
            let Some(own) = *score else { continue };
            *score = match (collection.score(keyspace, member)?, self.operation) {
                (None, Operation::Difference) => Some(own),
                (Some(found), Operation::Intersection) => {
                    Some(self.aggregate.apply(own, found.get() * other.weight))
                }
                _ => None,
            };
        }
        Ok(())
    }
}

/// Redis's rule for infinity less infinity, and infinity times zero.
fn or_zero(number: f64) -> f64 {
    if number.is_nan() { 0.0 } else { number }
}
