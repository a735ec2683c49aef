//! Batches whose other items succeed when some fail.

use super::{Engine, Execution, Source};
use crate::decode::video::Decoding;
use crate::error::{Error, Result};
use crate::limits::Limits;
use crate::tensor::Tensor;
use crate::types::MediaKind;

/// The result of a batch whose failing sources were skipped.
#[derive(Debug)]
#[non_exhaustive]
pub struct Salvaged<P, T = Tensor> {
    /// The plan of the other sources, their tensor and how they were decoded, unless there are none.
    pub rest: Option<(P, T, Vec<Decoding>)>,
    /// The sources that failed, in order, each by its index in the call.
    pub skipped: Vec<(usize, Error)>,
    /// The name of each skipped source, which an error of memory does not carry.
    pub skipped_names: Vec<String>,
}

pub(crate) struct SalvageBatch<'e, 'a> {
    engine: &'e Engine,
    /// The name of each source of the call.
    names: Vec<String>,
    remaining: Vec<(usize, Source<'a>)>,
    skipped: Vec<(usize, Error)>,
}

impl<'e, 'a> SalvageBatch<'e, 'a> {
    /// Spools pipes so that each source can be read again, and fixes its name.
    pub fn new<S: Into<Source<'a>>>(
        engine: &'e Engine,
        limits: &Limits,
        kind: MediaKind,
        sources: impl IntoIterator<Item = S>,
    ) -> Result<Self> {
        let mut batch =
            Self { engine, names: Vec::new(), remaining: Vec::new(), skipped: Vec::new() };
        for (index, source) in sources.into_iter().map(Into::into).enumerate() {
            let (name, mut source) = (source.resolve_name(kind.noun(), Some(index)), source);
            batch.names.push(name.clone());
            match source.check_size_and_spool(limits).map_err(|error| error.about(&name)) {
                Ok(()) => batch.remaining.push((index, source.named(name))),
                Err(error) if is_item_error(&error) => batch.skipped.push((index, error)),
                Err(error) => return Err(error),
            }
        }
        Ok(batch)
    }

    /// Plans and executes the sources, again without the failing ones until it succeeds.
    pub fn execute<P, T>(
        mut self,
        plan: impl Fn(Vec<Source<'a>>) -> Result<P> + Sync,
        execute: impl Fn(&P, Execution<'_>) -> Result<(T, Vec<Decoding>)> + Sync,
        execution: Execution<'_>,
    ) -> Result<Salvaged<P, T>> {
        let mut rest = None;
        while rest.is_none() && !self.remaining.is_empty() {
            let sources = self.remaining.iter().map(|(_, source)| source.clone()).collect();
            match plan(sources).map(|plan| (execute(&plan, execution), plan)) {
                Ok((Ok((tensor, decoding)), plan)) => rest = Some((plan, tensor, decoding)),
                Ok((Err(error), _)) => self.remove_failing_sources(error, |sources| {
                    execute(&plan(sources)?, Execution { progress: None, ..execution }).map(drop)
                })?,
                Err(error) => {
                    self.remove_failing_sources(error, |sources| plan(sources).map(drop))?
                }
            }
        }
        self.skipped.sort_by_key(|(index, _)| *index);
        let skipped_names =
            self.skipped.iter().map(|(index, _)| self.names[*index].clone()).collect();
        Ok(Salvaged { rest, skipped: self.skipped, skipped_names })
    }

    /// Skips the sources that fail `trial` alone. If none does, `error` is that of the call.
    fn remove_failing_sources(
        &mut self,
        error: Error,
        trial: impl Fn(Vec<Source<'a>>) -> Result<()> + Sync,
    ) -> Result<()> {
        if !is_item_error(&error) {
            return Err(error);
        }
        let try_source = |index: usize| match trial(vec![self.remaining[index].1.clone()]) {
            Err(error) if !is_item_error(&error) => Err(error),
            result => Ok(result.err()),
        };
        let mut errors = self.engine.thread_pool().map(self.remaining.len(), try_source)?;
        // Concurrent trials compete for memory, so only a trial that runs alone is conclusive.
        for (index, source_error) in errors.iter_mut().enumerate() {
            if source_error.as_ref().is_some_and(is_memory_error) {
                *source_error = try_source(index)?;
            }
        }
        if errors.iter().all(Option::is_none) {
            return Err(error);
        }
        for ((index, source), source_error) in
            std::mem::take(&mut self.remaining).into_iter().zip(errors)
        {
            match source_error {
                Some(error) => self.skipped.push((index, error)),
                None => self.remaining.push((index, source)),
            }
        }
        Ok(())
    }
}

/// Whether a single source can be the cause of `error`.
fn is_item_error(error: &Error) -> bool {
    error.input().is_some() || is_memory_error(error)
}

fn is_memory_error(error: &Error) -> bool {
    matches!(error, Error::OutOfMemory { .. } | Error::OverBudget { .. })
}
