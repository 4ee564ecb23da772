//! The way of a message out: to a consumer and its verdict, or away unconsumed.

pub mod consumers;
mod departures;
mod dispatch;
mod slow_consumers;
mod subscriptions;
mod turn;
