use std::{fs, sync::Arc};

use dsh_agent::{PerAgent, event::PreStep};
use dsh_llm::Message;
use dsh_runtime::{Ctx, Host, Plugin, Result, Service};
use jiff::{SignedDuration, Timestamp, ZonedDateTime, tz::TimeZone};
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Deserialize;

/// Tells the model the time, once a turn and then at intervals.
#[derive(Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct TimeContext {
    /// The least time between two readings in one turn.
    refresh_interval_ms: u32,
}

impl Default for TimeContext {
    fn default() -> Self {
        Self {
            refresh_interval_ms: 300_000,
        }
    }
}

impl Plugin for TimeContext {
    const NAME: &'static str = "time-context";
    const INJECT: &'static [&'static str] = &[Host::NAME];
    type Config = Self;

    async fn apply(ctx: Ctx, config: Self) -> Result {
        let is_overridden = ctx.require::<Host>()?.var("TZ").is_some();
        let interval = SignedDuration::from_millis(config.refresh_interval_ms.into());
        let readings = PerAgent::<Mutex<Option<Timestamp>>>::default();
        // Outermost, so that the time comes last in the step.
        ctx.first().around(move |event: PreStep, next| {
            let (last, is_first) = (readings.get(&event.agent), event.at.step == 1);
            async move {
                let admission = next.run(event).await?;
                let (now, mut last) = (Timestamp::now(), last.lock());
                let elapsed = last.map(|last| now.duration_since(last));
                if !is_first && elapsed.is_some_and(|elapsed| elapsed < interval) {
                    return Ok(admission);
                }
                *last = Some(now);
                let zone = machine_zone().filter(|_| !is_overridden);
                let now = now.to_zoned_datetime(zone.unwrap_or_else(TimeZone::system));
                Ok(admission.with([reading(&now, elapsed)]))
            }
        })?;
        Ok(())
    }
}

/// The usual case of [`TimeZone::system`], which first lists every zone: a tenth of a start.
fn machine_zone() -> Option<TimeZone> {
    let target = fs::read_link("/etc/localtime").ok()?;
    let (_, name) = target.to_str()?.rsplit_once("zoneinfo/")?;
    TimeZone::tzif(name, &fs::read("/etc/localtime").ok()?).ok()
}

fn reading(now: &ZonedDateTime, elapsed: Option<SignedDuration>) -> Arc<Message> {
    let since = |elapsed: SignedDuration| {
        format!(
            ", {:#} after the last reading",
            SignedDuration::from_secs(elapsed.as_secs())
        )
    };
    Message::context(
        TimeContext::NAME,
        format!("Time: {now:.0}{}", elapsed.map(since).unwrap_or_default()),
    )
}

#[test]
fn a_reading_has_the_zone_and_the_gap() {
    let now = "2027-01-02T23:59:58.5+08:00[+08:00]".parse().unwrap();
    let text = reading(&now, Some(SignedDuration::from_millis(3_784_500))).text();
    assert_eq!(
        text,
        "Time: 2027-01-02T23:59:58+08:00[+08:00], 1h 3m 4s after the last reading"
    );
}
