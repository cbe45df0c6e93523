// Edits of the sheet, with undo. An edit is { id, add, remove }, where both lists hold annotations by value.
// An edit stays in localStorage until the server acknowledges it, so it survives a reload while the server is down.

import { addListener, emitEvent, getJson, sendJson, state } from "./api.js";
import { getElement, hideNotice, setText, showError, showNotice } from "./dom.js";

const RETRY_DELAY = 1000, MAX_UNDO_COUNT = 200;
const FIELDS = ["video", "start", "end", "label", "kind", "origin"];

let pendingEdits = [], history = { undo: [], redo: [] }, isSending = false, saveError = null, acknowledgedCount = 0;
let savedAnnotations = new Map(), loadedName = null, loadedVersion = null;

export const getAnnotationId = (annotation) => JSON.stringify(FIELDS.map((field) => annotation[field]));
const getStorageKey = (suffix) => `deformstruct:${state.project.id}:${suffix}`;

// Returns an annotation of the current recording, with times in whole milliseconds within its duration.
export function createAnnotation({ start, end = start, label = "", kind = "action", origin = "person" }) {
  [start, end] = [start, end].map((time) => Math.round(1000 * Math.min(time, state.recording.duration)) / 1000);
  return { video: state.recording.name, start, end, label, kind, origin };
}

// Returns the current recording's annotations that `edits` change, by id. Null marks a removal.
function collectChanges(edits = pendingEdits) {
  const changes = new Map();
  for (const { add, remove } of edits) {
    for (const annotation of remove) changes.set(getAnnotationId(annotation), null);
    for (const annotation of add) if (annotation.video === loadedName) changes.set(getAnnotationId(annotation), annotation);
  }
  return changes;
}

// Calls `callback(annotation, id)` for each annotation of the current recording, including pending edits.
export function forEachAnnotation(callback) {
  const changes = collectChanges();
  savedAnnotations.forEach((annotation, id) => changes.has(id) || callback(annotation, id));
  changes.forEach((annotation, id) => annotation && callback(annotation, id));
}

export async function loadAnnotations() {
  const name = state.recording?.name, initialCount = acknowledgedCount;
  if (name !== loadedName) [loadedName, loadedVersion, savedAnnotations] = [name, null, new Map()];
  if (!name) return;
  const { version, annotations } = await getJson("annotations", { name });
  if (name !== loadedName) return;
  if (initialCount !== acknowledgedCount) return loadAnnotations(); // The response may precede the acknowledged edit.
  loadedVersion = version;
  annotations.sort((a, b) => a.start - b.start); // Sorting after each edit is then nearly linear.
  savedAnnotations = new Map(annotations.map((annotation) => [getAnnotationId(annotation), annotation]));
  emitEvent("annotations");
}

// `reviewItemId` identifies the review item that the edit decides.
export function submitEdit({ add = [], remove = [], reviewItemId = null }) {
  const changes = collectChanges(), removedIds = new Set(remove.map(getAnnotationId));
  const isPresent = (id) => !removedIds.has(id) && (changes.has(id) ? changes : savedAnnotations).get(id);
  // Undo must not delete an annotation that existed before the edit.
  add = add.filter((annotation) => !isPresent(getAnnotationId(annotation)));
  if (!add.length && !remove.length) return;
  history = { undo: [...history.undo, { add, remove, reviewItemId }].slice(-MAX_UNDO_COUNT), redo: [] };
  enqueueEdit({ add, remove });
}

// Reverts the last edit of the stack `source`, which is "undo" or "redo", and returns the edit that does so.
export function revertEdit(source) {
  const edit = history[source].pop();
  if (!edit) return null;
  const inverse = { ...edit, add: edit.remove, remove: edit.add };
  history[source === "undo" ? "redo" : "undo"].push(inverse);
  enqueueEdit({ add: inverse.add, remove: inverse.remove });
  return inverse;
}

export function renameLabelInHistory(previousLabel, label) {
  history = structuredClone(history); // Its annotations are shared with `savedAnnotations`.
  for (const annotation of [...history.undo, ...history.redo].flatMap((edit) => [...edit.add, ...edit.remove])) {
    if (annotation.label === previousLabel) annotation.label = label;
  }
  sessionStorage.setItem(getStorageKey("history"), JSON.stringify(history));
}

function enqueueEdit(changes) {
  const edit = { id: crypto.randomUUID(), time: performance.timeOrigin + performance.now(), ...changes };
  pendingEdits.push(edit);
  sendPendingEdits();
  emitEvent("annotations");
  localStorage.setItem(getStorageKey(`edit:${edit.id}`), JSON.stringify(edit));
  sessionStorage.setItem(getStorageKey("history"), JSON.stringify(history));
}

async function sendPendingEdits() {
  renderSaveStatus();
  if (isSending) return;
  isSending = true;
  while (pendingEdits.length) {
    const [edit] = pendingEdits;
    try {
      const [previousVersion, version] = await sendJson("POST", "edits", edit);
      // If the sheet has no other change, the local copy is current, and polling need not load it again.
      loadedVersion = previousVersion === loadedVersion ? version : null;
      collectChanges([edit]).forEach((annotation, id) => (annotation ? savedAnnotations.set(id, annotation) : savedAnnotations.delete(id)));
      acknowledgedCount++;
    } catch (error) {
      if (error.status !== 400) { // Only an invalid edit is discarded.
        saveError = error;
        renderSaveStatus();
        await new Promise((resolve) => setTimeout(resolve, RETRY_DELAY));
        continue;
      }
      showNotice("rejected", `An edit was rejected: ${error.message}`, { isError: true });
      queueMicrotask(() => emitEvent("annotations"));
    }
    pendingEdits.shift();
    localStorage.removeItem(getStorageKey(`edit:${edit.id}`));
    saveError = null;
  }
  isSending = false;
  renderSaveStatus();
}

export async function waitUntilSaved() {
  while (pendingEdits.length) {
    if (saveError) throw saveError;
    await new Promise((resolve) => setTimeout(resolve, 20));
  }
}

function renderSaveStatus() {
  const element = getElement("save-status"), count = pendingEdits.length;
  const saveState = saveError ? "failed" : count ? "saving" : "saved";
  if (saveError && element.dataset.state !== "failed") {
    showNotice("save", `Not saved yet: this browser keeps the edits and retries.\n${saveError.message}`, { isError: true });
  } else if (!saveError) hideNotice("save");
  element.dataset.state = saveState;
  setText(element, { failed: `${count} not saved`, saving: "Saving…", saved: `Saved to ${state.project.sheet}` }[saveState]);
  for (const id of ["undo", "redo"]) getElement(id).disabled = !history[id].length;
}

export function initializeEdits() {
  history = JSON.parse(sessionStorage.getItem(getStorageKey("history"))) ?? history;
  // Another tab may send the same edits; the server ignores a repeated id.
  pendingEdits = Object.entries(localStorage)
    .filter(([key]) => key.startsWith(getStorageKey("edit:")))
    .map(([, value]) => JSON.parse(value))
    .sort((a, b) => a.time - b.time);
  sendPendingEdits();
  addListener("status", () => {
    if (state.status.sheetVersion !== loadedVersion) loadAnnotations().catch(showError);
  });
  addEventListener("beforeunload", (event) => { if (saveError) event.preventDefault(); });
}
