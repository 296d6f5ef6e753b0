// The operator's controls, and the toast that reports a result.

import { buildUrl, callApi, ApiError } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { formatCount } from "../lib/format.js";
import { repaint } from "../lib/paint.js";
import { navigate } from "../lib/route.js";
import { refreshSnapshot } from "../lib/snapshot.js";

/** @import { Exit, Origin, Session, Source, Page } from "../lib/types.js" */

/**
 * @typedef {{text: string, failed?: boolean}} ControlResult
 * @typedef {object} Control
 * @property {string} label
 * @property {string} subject What it acts on, for screen readers.
 * @property {string} help
 * @property {string} url
 * @property {object} [body]
 * @property {boolean} [deletes] Whether the method is DELETE, which needs confirmation.
 * @property {boolean} [needsConfirmation] Whether it takes a second press.
 * @property {boolean} [isDisabled]
 * @property {(response: unknown) => ControlResult} describeResult
 */

const toastDurationMs = 6000;

/** @type {ControlResult | undefined} */
let outcome;
/** @type {ReturnType<typeof setTimeout> | undefined} */
let toastTimer;
/** The URL of the control that waits for its second press. */
let unconfirmedUrl = "";
/** @type {Set<string>} */
const pendingUrls = new Set();

export function renderToast() {
  const line = outcome && h("p", { class: outcome.failed ? "bad" : "good" }, outcome.text);
  return h("div.toast", { key: "toast", role: "status" }, line);
}

/** @param {ControlResult} result */
function showToast(result) {
  outcome = result;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(
    () => {
      outcome = undefined;
      repaint();
    },
    toastDurationMs * (result.failed ? 2 : 1),
  );
  repaint();
}

/** @param {Control} control */
async function runControl({ label, url, body, deletes, describeResult }) {
  pendingUrls.add(url);
  try {
    showToast(describeResult(await callApi(deletes ? "DELETE" : "POST", url, { body })));
  } catch (error) {
    const cause =
      error instanceof ApiError ? `failed: ${error.message}` : "got no response, and may not have been done.";
    showToast({ text: `${label} ${cause}`, failed: true });
  }
  pendingUrls.delete(url);
  refreshSnapshot();
}

/** @param {Control} control */
function renderControl(control) {
  const { label, subject, help, url, deletes, needsConfirmation = deletes, isDisabled = false } = control;
  const text = unconfirmedUrl === url ? "Press again to confirm" : label;
  /** @param {string} nextUrl */
  const setUnconfirmedUrl = (nextUrl) => {
    unconfirmedUrl = nextUrl;
    repaint();
  };
  const onclick = () => {
    if (pendingUrls.has(url) || isDisabled) return;
    if (needsConfirmation && unconfirmedUrl !== url) {
      showToast({ text: help, failed: true });
      return setUnconfirmedUrl(url);
    }
    setUnconfirmedUrl("");
    void runControl(control);
  };
  // Its key keeps a button that deletes from inheriting the focus of one that has gone.
  const props = {
    key: needsConfirmation ? url : undefined,
    title: help,
    "aria-label": `${text} ${subject}`,
    "aria-disabled": pendingUrls.has(url) || isDisabled,
  };
  return h(
    "button.button",
    { ...props, class: needsConfirmation ? "danger" : undefined, onclick, onblur: () => setUnconfirmedUrl("") },
    text,
  );
}

/**
 * @param {"exits" | "origins" | "sessions"} collection
 * @param {string} id
 * @param {import("../lib/route.js").Params} [query]
 * @returns {(verb: string, label: string, help: string) => import("../lib/dom.js").View}
 */
function createControlRenderer(collection, id, query) {
  return (verb, label, help) => {
    const url = buildUrl(`${collection}/{id}/${verb}`, { id, ...query });
    return renderControl({ label, subject: id, help, url, describeResult: describeEffect });
  };
}

/** Only the server knows what a control has changed. @param {unknown} response */
function describeEffect(response) {
  const { changed, effect } = /** @type {{changed: boolean, effect: string}} */ (response);
  return { text: effect, failed: !changed };
}

/**
 * @param {Exit} exit
 * @param {string} [noun] Added to the label, where more than the exit is shown.
 */
export function renderToggleButton({ id, state }, noun = "") {
  const renderButton = createControlRenderer("exits", id);
  return state === "disabled"
    ? renderButton("enable", `Enable${noun}`, "Put it back into use.")
    : renderButton("disable", `Disable${noun}`, "Take it out of use until it is enabled.");
}

/** @param {Exit} exit */
export function renderExitButtons(exit) {
  const release = createControlRenderer("exits", exit.id)(
    "release",
    "Release",
    "End its cooldowns on all origins. Scores stay.",
  );
  return [release, renderToggleButton(exit)];
}

/**
 * @param {string} exit
 * @param {string} origin
 */
export function renderReleasePairButton(exit, origin) {
  const [subject, help] = [`${exit} on ${origin}`, "End its cooldown on this origin alone. The score stays."];
  return renderControl({
    label: "Release pair",
    subject,
    help,
    url: buildUrl("matrix/release", { exit, origin }),
    describeResult: describeEffect,
  });
}

/** @param {string} id */
export function renderProbeButton(id) {
  return renderControl({
    label: "Probe",
    subject: id,
    help: "Run its health check now.",
    url: buildUrl("exits/{id}/probe", { id }),
    describeResult(response) {
      const { passed, detail } = /** @type {{passed: boolean, detail?: string}} */ (response);
      return {
        text: `${id} ${passed ? "passed" : "failed"} its check${detail ? `: ${detail}` : "."}`,
        failed: !passed,
      };
    },
  });
}

/**
 * @param {Origin} origin
 * @param {string[]} [pauseDurations] The durations to offer.
 */
export function renderOriginButtons({ origin, diagnosis }, pauseDurations = ["15m"]) {
  const renderButton = createControlRenderer("origins", origin);
  /** @param {string} duration */
  const renderPauseButton = (duration) =>
    createControlRenderer("origins", origin, { for: duration })(
      "pause",
      `Pause ${duration}`,
      "Stop sending requests to it.",
    );
  return [
    renderButton("release", "Release", "End its cooldowns and backoff. Scores and quotas stay."),
    ...(diagnosis === "paused"
      ? [renderButton("resume", "Resume", "End the pause.")]
      : pauseDurations.map(renderPauseButton)),
  ];
}

/** @param {Session} session */
export function renderSessionButtons({ name, user, demoted }) {
  const renderButton = createControlRenderer("sessions", name, { user });
  return [
    renderButton("repin", "Repin", "Move it to another exit. The origin will see a new address."),
    demoted && renderButton("restore", "Restore", "End its demotion."),
    renderControl({
      label: "Delete",
      subject: name,
      help: "Delete the session. Its next request gets a new exit.",
      url: buildUrl("sessions/{id}", { id: name, user }),
      deletes: true,
      describeResult() {
        navigate({ show: "" });
        return { text: `${name} is deleted.` };
      },
    }),
  ];
}

/**
 * @param {string} exit
 * @param {string} origin
 */
export function renderForgetPairButton(exit, origin) {
  const subject = `${exit} on ${origin}`;
  const control = { label: "Forget pair", subject, help: "Delete this pair's score and history.", deletes: true };
  /** @param {unknown} response */
  const describeResult = (response) =>
    /** @type {{deleted: number}} */ (response).deleted > 0
      ? { text: `${subject} is forgotten.` }
      : { text: `${subject} had no evidence to forget.`, failed: true };
  // Without both names the route would forget a whole row, a whole column, or everything.
  return (
    Boolean(exit && origin) && renderControl({ ...control, url: buildUrl("matrix", { exit, origin }), describeResult })
  );
}

/**
 * @param {string} origin
 * @param {string} id
 */
export function renderForgetShapeButton(origin, id) {
  return renderControl({
    label: "Forget shape",
    subject: `${id} of ${origin}`,
    help: "Stop treating this response as a block, and end the cooldowns that it caused.",
    url: buildUrl(`origins/{id}/shapes/${encodeURIComponent(id)}`, { id: origin }),
    deletes: true,
    describeResult: describeEffect,
  });
}

/** @param {string} origin */
export function renderForgetLimitButton(origin) {
  return renderControl({
    label: "Forget limit",
    subject: `of ${origin}`,
    help: "Delete the learned limit. Exits may be banned until it is learned again.",
    url: buildUrl("origins/{id}/limit", { id: origin }),
    deletes: true,
    describeResult: describeEffect,
  });
}

/**
 * @param {string[]} ids
 * @param {() => void} onSuccess
 */
export function renderSelectionButtons(ids, onSuccess) {
  return ["Disable", "Enable"].map((verb) =>
    renderControl({
      label: `${verb} selected`,
      subject: "exits",
      help: `${verb} the selected exits on all origins.`,
      url: `exits/${verb.toLowerCase()}`,
      body: { ids },
      isDisabled: ids.length === 0,
      describeResult(response) {
        onSuccess();
        return describeEffect(response);
      },
    }),
  );
}

/**
 * @param {import("../lib/route.js").Params} filters
 * @param {string} subject Names the exits that match.
 */
export function renderDisableMatchingButton(filters, subject) {
  return renderControl({
    label: "Disable all",
    subject,
    help: `Disable ${subject} on every origin, until they are enabled.`,
    url: buildUrl("exits/disable", filters),
    needsConfirmation: true,
    describeResult: describeEffect,
  });
}

/** @param {string} [origin] Without one, the whole cache is purged. */
export function renderPurgeButton(origin) {
  const subject = origin ?? "all origins";
  return renderControl({
    label: "Purge cache",
    subject: `of ${subject}`,
    help: `Delete the cached responses of ${subject}.`,
    url: buildUrl("cache", origin === undefined ? { all: "true" } : { origin }),
    deletes: true,
    describeResult(response) {
      const { purged } = /** @type {{purged: number}} */ (response);
      return { text: `Purged ${formatCount(purged, "response")} of ${subject}.`, failed: purged === 0 };
    },
  });
}

export function renderRefreshButton() {
  return renderControl({
    label: "Reload lists",
    subject: "all lists",
    help: "Read every list now.",
    url: "sources/refresh",
    describeResult(response) {
      const error = /** @type {Page<Source>} */ (response).items.find((source) => source.error)?.error;
      return error ? { text: `A list cannot be read: ${error}`, failed: true } : { text: "The lists are read." };
    },
  });
}
