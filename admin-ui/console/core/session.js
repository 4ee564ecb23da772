// Who is using the console. The broker enforces the role; the console only leaves out what would be refused.

import { get } from "./api.js";

/** @type {{ user: string | null, role: "admin" | "viewer", proof: "none" | "password" | "session" | "certificate" }} */
export const session = { user: null, role: "viewer", proof: "none" };

/** Answers whether the user or the role has changed. */
export async function readSession() {
  const now = await get(["session"]);
  const hasChanged = now.user !== session.user || now.role !== session.role;
  Object.assign(session, now);
  return hasChanged;
}

export const isAdmin = () => session.role === "admin";
