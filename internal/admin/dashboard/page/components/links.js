// Links that open the drawer. A name is isolated, so that its writing direction cannot reorder the text around it.

import { h } from "../lib/dom.js";
import { noValue } from "../lib/format.js";
import { buildUpdatedHash } from "../lib/route.js";

/**
 * @param {string} name
 * @param {import("../lib/route.js").Params} target
 */
export const renderNameLink = (name, target) =>
  h("a.name", { href: buildUpdatedHash(target), title: name }, h("bdi", {}, name));

/** @param {string} exit */
export const renderExitLink = (exit) => (exit ? renderNameLink(exit, { show: "exit", exit }) : noValue);

/** @param {string} origin */
export const renderOriginLink = (origin) => renderNameLink(origin, { show: "origin", origin });

/** @param {import("../lib/types.js").SessionKey} key */
export const renderSessionLink = ({ name, user }) => renderNameLink(name, { show: "session", session: name, user });
