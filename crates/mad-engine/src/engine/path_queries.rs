//! Asking the subnet administrator for paths.

use mad_agent::{Failure, Path, Patience, TransactionId};
use mad_wire::sa::{PathRecord, SaStatus};
use mad_wire::{Mad, Method, PortId, Status};

use super::{Engine, Job};
use crate::sa::path_cache::PathQuery;
use crate::{Cause, Key, Notice};

impl Engine {
    pub(super) fn ask_sa(&mut self, key: Key, question: PathQuery) -> Result<(), Cause> {
        if let Some(Job::Routing(routing)) = self.jobs.get_mut(&key) {
            routing.question = Some(question);
        }
        if let Some(path) = self.paths.get(self.now, &question) {
            return self.on_path(key, path);
        }
        if self.paths.join(question, key) {
            self.send_path_query(question);
        }
        Ok(())
    }

    fn send_path_query(&mut self, question: PathQuery) {
        let mut patience = Patience::default();
        (patience.timeout, patience.retries) = (self.paths.begin_try(&question), 0);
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
        let local_gid = self.port(question.port)?.find_gid(question.from).unwrap_or_default();
        let path = question.path(local_gid, answer.attribute());
        path.ok_or(Cause::BadResponse("its path leads elsewhere"))
    }

    fn finish_path_query(&mut self, question: PathQuery, path: &Result<Path, Cause>) {
        for key in self.paths.settle(self.now, question, path.as_ref().ok().copied()) {
            if let Err(cause) = path.clone().and_then(|path| self.on_path(key, path)) {
                self.end(key, Notice::Failed(cause));
            }
        }
    }
}
