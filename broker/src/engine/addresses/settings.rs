//! Takes over what the configuration file and the API set, and tells where the API overrules the file.

use spillway_settings::{Overrides, SettingsChange, check_match, setting_names};

use crate::engine::Engine;
use crate::state::Record;
use crate::{Code, QueueSpec, Refusal};

/// How many hidden values the alarm names.
const MAX_NAMED: usize = 10;
const MAX_SETTINGS_MATCHES: usize = 100_000;

impl Engine {
    pub(crate) fn change_settings(&mut self, pattern: String, change: SettingsChange) -> Result<(), Refusal> {
        check_match(&pattern).map_err(|error| Code::Invalid.because(format!("match: {error}")))?;
        if self.state.settings.get(&pattern).is_none() && self.state.settings.api().count() >= MAX_SETTINGS_MATCHES {
            return Err(
                Code::LimitExceeded.because(format!("the broker has its limit of {MAX_SETTINGS_MATCHES} matches"))
            );
        }
        self.commit.propose(Record::ChangeSettings(pattern, change), true);
        self.after_commit(Engine::on_new_settings);
        Ok(())
    }

    fn on_new_settings(&mut self) {
        self.may_have_slow_consumers = true;
        if !self.is_following() {
            self.review_all_retention();
        }
        self.review_hidden_settings();
    }

    /// Changes nothing unless all of it can be done.
    pub(crate) fn reload(
        &mut self,
        settings: Vec<(String, Overrides)>,
        queues: Vec<(String, QueueSpec)>,
    ) -> Result<(), Refusal> {
        self.check_declarations(&queues)?;
        self.config.address_settings = settings.clone();
        self.state.settings.set_file(settings);
        self.state.refresh_settings(&mut self.store, |_| true);
        self.on_new_settings();
        self.declare_queues(queues)
    }

    /// A follower keeps them for when it leads.
    pub(crate) fn declare_queues(&mut self, queues: Vec<(String, QueueSpec)>) -> Result<(), Refusal> {
        self.file_queues = queues.clone();
        if self.is_following() {
            return Ok(());
        }
        for (name, spec) in queues {
            self.declare_queue(&name, spec).map_err(|refusal| undeclared(&name, &refusal))?;
            self.commit.allow_cut();
        }
        Ok(())
    }

    fn check_declarations(&self, queues: &[(String, QueueSpec)]) -> Result<(), Refusal> {
        let mut earlier = 0;
        for (name, spec) in queues {
            self.check_declaration(name, spec, earlier).map_err(|refusal| undeclared(name, &refusal))?;
            earlier += usize::from(!self.state.queue_names.contains_key(name));
        }
        Ok(())
    }

    /// An edit to the file that seems to do nothing is hard to explain at night, so it gets an alarm.
    pub(crate) fn review_hidden_settings(&mut self) {
        let both = self.state.settings.matches(None);
        let both = both.filter_map(|(pattern, found)| Some((pattern, found.file.as_ref()?, found.api.as_ref()?)));
        let hidden = Vec::from_iter(both.flat_map(|(pattern, file, api)| {
            setting_names().filter_map(move |key| {
                let (written, set) = (file.get(key)?, api.get(key)?);
                (written != set).then(|| format!("{key} of {pattern:?} is {set}, not {written}"))
            })
        }));
        self.alarms.hidden_setting_count = hidden.len();
        let detail = (!hidden.is_empty()).then(|| {
            let named = hidden[..hidden.len().min(MAX_NAMED)].join("; ");
            let more = hidden.len().saturating_sub(MAX_NAMED);
            let more = if more > 0 { format!("; and {more} more") } else { String::new() };
            format!("values set through the API hide the file's: {named}{more}. Unset them to let the file apply")
        });
        if self.shared.set_notice("hidden-settings", detail.clone(), self.now.epoch_ms) {
            match detail {
                Some(detail) => tracing::warn!("{detail}"),
                None => tracing::info!("no value set through the API hides the file's any more"),
            }
        }
    }
}

fn undeclared(name: &str, refusal: &Refusal) -> Refusal {
    refusal.code.because(format!("cannot declare [queues.{name:?}]: {refusal}"))
}
