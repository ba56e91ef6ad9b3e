//! Asking the subnet administrator for paths.

use mad_agent::{Failure, Path, Patience, TransactionId};
use mad_wire::sa::{PathRecord, SaStatus};
use mad_wire::{Mad, Method, PortId, Status};

use super::{Engine, Job};
use crate::sa::path_cache::{LIFETIME, PathQuery};
use crate::{Cause, Key, Notice};

impl Engine {
    pub(super) fn ask_sa(&mut self, key: Key, question: PathQuery) -> Result<(), Cause> {
        // After an idle time, the port may have another LID than the cached paths.
        let is_port_known = self.transport.need_status(self.now);
        match self.paths.get(self.now, &question, LIFETIME).filter(|_| is_port_known) {
            Some(path) => self.on_path(key, path)?,
            None => self.join_path_query(key, question),
        }
        Ok(())
    }

    pub(super) fn join_path_query(&mut self, key: Key, question: PathQuery) {
        if self.paths.join(question, key) {
            self.send_path_query(question);
        }
    }

    fn send_path_query(&mut self, question: PathQuery) {
        let patience = Patience::default().timeout(self.paths.begin_try(&question)).retries(0);
        let mad = question.to_query().to_mad(Method::GET);
        match self.request_of_sa(question.port, mad, patience) {
            Ok(transaction) => drop(self.path_queries.insert(transaction, question)),
            Err(cause) => self.finish_path_query(question, &Err(cause)),
        }
    }

    /// A change of the port or its subnet manager may have changed every path.
    pub(super) fn ask_paths_again(&mut self, port: PortId) {
        self.paths.flush(port);
        let open = self.path_queries.extract_if(.., |_, question| question.port == port);
        for (transaction, question) in open.collect::<Vec<(TransactionId, PathQuery)>>() {
            self.dispatcher.cancel(self.now, transaction);
            self.paths.restart(&question);
            self.send_path_query(question);
        }
    }

    pub(super) fn on_path_answer(&mut self, question: PathQuery, answer: Result<&Mad, Failure>) {
        let is_overloaded = match answer {
            Ok(mad) => {
                let status = mad.header.outcome();
                status == Status::BUSY || SaStatus::of(status) == Some(SaStatus::NO_RESOURCES)
            }
            Err(ref failure) => matches!(failure, Failure::TimedOut { .. }),
        };
        // After Busy the dispatcher has backed off already. Later questions gain from knowing it.
        if is_overloaded && self.paths.back_off(&question) && answer.is_err() {
            return self.send_path_query(question);
        }
        let path = match answer {
            Ok(mad) => self.path_in(question, mad),
            Err(Failure::TimedOut { .. }) => {
                Err(Cause::SaSilent { tries: self.paths.tries(&question) })
            }
            Err(failure) => Err(failure.into()),
        };
        self.finish_path_query(question, &path);
    }

    fn path_in(&self, question: PathQuery, answer: &Mad) -> Result<Path, Cause> {
        match Cause::of_response::<PathRecord>(answer) {
            Some(Cause::SaStatus(SaStatus::NO_RECORDS | SaStatus::INVALID_GID)) => {
                return Err(Cause::NoPath);
            }
            Some(cause) => return Err(cause),
            None => {}
        }
        let port = self.port(question.port)?;
        let path =
            question.path(port.find_gid(question.from).unwrap_or_default(), answer.attribute());
        let mut path = path.ok_or(Cause::BadResponse("its path leads elsewhere"))?;
        // Not every subnet manager knows which ports need a GRH.
        path.hop_limit = path.hop_limit.max(port.requires_grh().into());
        Ok(path)
    }

    fn finish_path_query(&mut self, question: PathQuery, path: &Result<Path, Cause>) {
        for key in self.paths.settle(self.now, question, path.as_ref().ok().copied()) {
            let outcome = match (self.jobs.get(&key), path) {
                (Some(Job::Routing(_)), Ok(path)) => self.on_path(key, *path),
                (Some(Job::Routing(it)), Err(Cause::NoPath))
                    if it.takes_any_partition && question.pkey.is_some() =>
                {
                    self.ask_sa(key, PathQuery { pkey: None, ..question })
                }
                (Some(Job::Routing(_)), Err(cause)) => Err(cause.clone()),
                (_, Ok(path)) => {
                    self.reroute(key, path);
                    Ok(())
                }
                (_, Err(_)) => Ok(()),
            };
            if let Err(cause) = outcome {
                self.end(key, Notice::Failed(cause));
            }
        }
    }
}
