// Alarms: what is wrong, where, by which limit and since when.

/** @import { Address, Alarm } from "../core/types.js" */
import { div, h, span } from "../core/dom.js";
import { capital, duration, exactBytes, time } from "../core/format.js";
import { ageOf } from "../core/pulse.js";
import { href } from "../core/route.js";
import { badge, link, name } from "./widgets.js";

/** @param {Alarm} alarm */
const alarmBadge = ({ kind, severity }) => badge(capital(kind.replaceAll("-", " ")), severity);

/** The broker gives a size limit in bytes. @param {string} detail */
const readable = (detail) =>
  capital(detail.replace(/(?<=-bytes = )\d+\b(?! ?[KMGT]i?B|\.\d)/, (size) => exactBytes(Number(size))));

/** @param {Alarm} alarm @param {boolean} namesSubject */
export function alarmRow(alarm, namesSubject = true) {
  const { address, bridge, since, detail } = alarm;
  const subject = address ? link("addresses", address) : bridge && h("a", { href: href("bridges") }, name(bridge));
  return div(
    `alarm ${alarm.severity}`,
    div("alarm-kind", alarmBadge(alarm)),
    div("alarm-text", namesSubject && subject, span("name", readable(detail))),
    since !== null && div("alarm-since", `for ${duration(ageOf(since))}`, span("muted", ` · since ${time(since)}`)),
  );
}

/** An alarm is raised by a send, so an address can be full or blocked without one. @param {Address} address */
export function addressBadges({ alarms, blocked, blocked_by_hand, full_by, paging }) {
  const has = (/** @type {string} */ kind) => alarms.some((alarm) => alarm.kind === kind);
  const marks = [
    blocked_by_hand
      ? badge("Blocked by hand", "critical")
      : blocked && !has("blocking") && badge("Blocking", "critical"),
    ...alarms.filter(({ kind }) => !(blocked_by_hand && kind === "blocking")).map(alarmBadge),
    paging && !has("paging") && badge("Paging", "info"),
  ].filter(Boolean);
  return marks.length > 0 ? marks : [full_by ? badge("At its limit", "warning") : span("link-state good muted", "OK")];
}
