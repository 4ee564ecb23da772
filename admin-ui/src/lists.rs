//! The query parameters of lists: which page, and of which items in what order.

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use serde::Deserialize;
use spillway_broker::{Query, Within};
use spillway_settings::check_match;
use utoipa::IntoParams;
use utoipa::openapi::path::{Parameter, ParameterBuilder, ParameterIn};
use utoipa::openapi::{ObjectBuilder, Required, Type};

use crate::Admin;
use crate::extract::Parameters;
use crate::problem::Problem;

const DEFAULT_LIMIT: usize = 100;
/// Traffic waits while the broker builds a list, so a longer one comes in several parts.
const MAX_LIMIT: usize = 1000;

pub fn checked_limit(limit: Option<usize>) -> Result<usize, Problem> {
    match limit {
        Some(0) => Err(Problem::invalid("limit: expected at least 1, found 0")),
        limit => Ok(limit.unwrap_or(DEFAULT_LIMIT).min(MAX_LIMIT)),
    }
}

/// Which part of a list is wanted.
pub struct Window {
    pub after: Option<String>,
    pub limit: usize,
}

impl FromRequestParts<Admin> for Window {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, admin: &Admin) -> Result<Self, Problem> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Given {
            after: Option<String>,
            limit: Option<usize>,
        }
        let Parameters(Given { after, limit }) = Parameters::from_request_parts(parts, admin).await?;
        Ok(Self { after, limit: checked_limit(limit)? })
    }
}

/// Which part of a list that can be searched and sorted is wanted. A list refuses a filter that means nothing to it.
pub struct Search(pub Query);

impl FromRequestParts<Admin> for Search {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, admin: &Admin) -> Result<Self, Problem> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Given {
            after: Option<String>,
            limit: Option<usize>,
            search: Option<String>,
            sort: Option<String>,
            #[serde(rename = "match")]
            pattern: Option<String>,
            queue: Option<String>,
            connection: Option<u64>,
        }
        let Parameters(given): Parameters<Given> = Parameters::from_request_parts(parts, admin).await?;
        let Given { after, limit, search, sort, pattern, queue, connection } = given;
        if let Some(Err(problem)) = pattern.as_deref().map(check_match) {
            return Err(Problem::invalid(format!("match: {problem}")));
        }
        let within = Within { pattern, queue, connection };
        Ok(Self(Query { after, limit: checked_limit(limit)?, search, sort, within }))
    }
}

/// The filters of a [`Search`], for each list to name those that it takes.
pub struct Matching;
pub struct OfQueue;
pub struct OfConnection;

macro_rules! describe {
    ($($type:ty { $($name:literal: $kind:ident, $description:literal;)+ })+) => {
        $(impl IntoParams for $type {
            fn into_params(_: impl Fn() -> Option<ParameterIn>) -> Vec<Parameter> {
                vec![$(parameter($name, Type::$kind, $description)),+]
            }
        })+
    };
}

describe! {
    Window {
        "after": String, "The `next` of the page before.";
        "limit": Integer, "How many items: 100 unless given, and never more than 1000.";
    }
    Search {
        "search": String, "Only the items whose names hold this, whatever its case.";
        "sort": String, "`name` or a numeric field, with `-` before it for the largest first.";
    }
    Matching { "match": String, "Only the addresses that this wildcard match covers."; }
    OfQueue { "queue": String, "Only those of this queue."; }
    OfConnection { "connection": Integer, "Only those of the connection with this id."; }
}

fn parameter(name: &str, kind: Type, description: &str) -> Parameter {
    let least = (kind == Type::Integer).then_some(1);
    let schema = ObjectBuilder::new().schema_type(kind).minimum(least);
    let parameter = ParameterBuilder::new().name(name).parameter_in(ParameterIn::Query).required(Required::False);
    parameter.description(Some(description)).schema(Some(schema)).build()
}
