// The entry point: routing, the list of recordings, key bindings and status polling.

import { annotateView } from "./annotate.js";
import { addListener, getJson, refreshStatus, sendJson, state } from "./api.js";
import { findClassByKey, initializeClasses } from "./classes.js";
import { createSpan, getElement, hideNotice, renderList, setText, showError, showNotice } from "./dom.js";
import { initializeEdits, revertEdit } from "./edits.js";
import { initializeJobs } from "./jobs.js";
import { resultsView } from "./results.js";
import { reviewView } from "./review.js";
import { clearItemCache, loadDetections, openRecording, player, timeline } from "./workspace.js";

const VIEWS = { annotate: annotateView, review: reviewView, results: resultsView };
const POLL_INTERVAL = 1000, SEEK_SECONDS = 2;
const collator = new Intl.Collator(undefined, { numeric: true });
let recordings = [], routeName = null;

const buildHash = (view, name = routeName) => `#${new URLSearchParams({ view, recording: name })}`;
const openView = (view, name) => { location.hash = buildHash(view, name); };
const focusWorkspace = () => getElement("workspace").focus({ preventScroll: true });

function renderView() {
  if (state.view === "review" || (state.view && state.recording)) VIEWS[state.view].renderView();
}

async function applyRoute() {
  const parameters = new URLSearchParams(location.hash.slice(1)), previousView = state.view;
  state.view = Object.hasOwn(VIEWS, parameters.get("view")) ? parameters.get("view") : "annotate";
  routeName = (recordings.find(({ name }) => name === parameters.get("recording")) ?? recordings[0]).name;
  history.replaceState(null, "", location.pathname + buildHash(state.view)); // This also removes the token.
  for (const view of Object.keys(VIEWS)) {
    Object.assign(getElement(`${view}-tab`), { href: buildHash(view), ariaCurrent: view === state.view ? "page" : null });
  }
  for (const element of document.querySelectorAll("[data-views]")) {
    element.classList.toggle("is-inactive", !element.dataset.views.includes(state.view));
  }
  Object.assign(timeline.options, { onSelect: null, onActivate: null, onEdit: null, onCreate: null, onViewChange: null }, VIEWS[state.view].timelineCallbacks);
  if (state.view !== previousView) {
    timeline.setSelection(null);
    player.pausePlayback();
    player.playback.segment = null;
    if (previousView) focusWorkspace();
    if (previousView === "review") timeline.setVisibleRange(0, timeline.duration);
  }
  renderRecordings();
  if (state.view === "review") await reviewView.loadQueue();
  else if (await openRecording(routeName)) renderView();
}

function filterRecordings() {
  const query = getElement("filter").value.trim().toLowerCase();
  return recordings.filter(({ name }) => name.toLowerCase().includes(query));
}

function renderCounts() {
  const counts = new Map(Object.entries(state.status.recordingCounts)), isResultsView = state.view === "results";
  setText(getElement("recording-count"), isResultsView ? "and detections" : `${counts.size} of ${recordings.length} started`);
  for (const row of getElement("recordings").querySelectorAll(".row")) {
    setText(row.lastElementChild, String((isResultsView ? resultsView.getDetectionCount(row.title) : counts.get(row.title)) ?? ""));
  }
}

function renderRecordings() {
  const visible = filterRecordings();
  renderList(getElement("recordings"), visible, {
    currentIndex: visible.findIndex(({ name }) => name === routeName),
    emptyText: "No name matches.",
    maxRowCount: 2000,
    createRow: ({ name, isTest }) => [
      { title: name, onclick: () => openView(state.view, name) },
      createSpan("name", name), isTest && createSpan("badge", "test"), createSpan("muted", ""),
    ],
  });
  renderCounts();
}

function openAdjacentRecording(offset) {
  const visible = filterRecordings(), next = visible[visible.findIndex(({ name }) => name === routeName) + offset];
  if (next && state.view !== "review") openView(state.view, next.name);
}

function openAdjacentView(offset) {
  const names = Object.keys(VIEWS);
  openView(names.at((names.indexOf(state.view) + offset) % names.length));
}

function revertLastEdit(source) {
  const edit = state.view !== "results" && revertEdit(source);
  if (!edit) return;
  if (state.view === "review") reviewView.showRevertedEdit(edit, source);
  else openView(state.view, (edit.add[0] ?? edit.remove[0]).video);
}

const KEY_BINDINGS = {
  " ": () => player.playback.togglePause(),
  ArrowLeft: () => player.stepFrame(-1),
  ArrowRight: () => player.stepFrame(1),
  "Shift+ArrowLeft": () => player.seekTo(player.time - SEEK_SECONDS),
  "Shift+ArrowRight": () => player.seekTo(player.time + SEEK_SECONDS),
  Home: () => player.seekTo(0),
  End: () => player.seekTo(Infinity),
  "<": () => player.changeSpeed(-1),
  ">": () => player.changeSpeed(1),
  "+": () => timeline.zoomView(0.5),
  "=": () => timeline.zoomView(0.5),
  "-": () => timeline.zoomView(2),
  PageUp: () => openAdjacentRecording(-1),
  PageDown: () => openAdjacentRecording(1),
  "/": () => getElement("filter").focus(),
  "?": () => getElement("help").showModal(),
  "Ctrl+z": () => revertLastEdit("undo"),
  "Ctrl+Shift+z": () => revertLastEdit("redo"),
  "Ctrl+y": () => revertLastEdit("redo"),
  "Ctrl+Enter": () => getElement("train").click(),
  "Ctrl+ArrowLeft": () => openAdjacentView(-1),
  "Ctrl+ArrowRight": () => openAdjacentView(1),
};

function handleKey(event) {
  const { target, key } = event, view = VIEWS[state.view];
  if (!view || !key || document.querySelector("dialog[open]")) return;
  const isField = target.matches("input:not([type=range])");
  if (isField && key === "Escape") focusWorkspace();
  if (isField) return;
  // AltGr, and Option on macOS, type brackets on many layouts.
  const isTypedSymbol = event.getModifierState("AltGraph") || (event.altKey && "[]".includes(key));
  const hasControl = (event.ctrlKey || event.metaKey) && !isTypedSymbol;
  if (event.altKey && !isTypedSymbol) return;
  if (!hasControl && target.matches("button, a, select") && [" ", "Enter"].includes(key)) return;
  if (target.matches("select, input") && key.length > 1) return;
  const hasShift = event.shiftKey && (hasControl || key.length > 1);
  const name = `${hasControl ? "Ctrl+" : ""}${hasShift ? "Shift+" : ""}${key.length > 1 ? key : key.toLowerCase()}`;
  const entry = !hasControl && !isTypedSymbol && view.chooseClass && findClassByKey(event);
  const handler = entry ? () => view.chooseClass(entry.label, event.shiftKey) : view.keyBindings[name] ?? KEY_BINDINGS[name];
  if (!handler || (!state.recording && !hasControl && key !== "?")) return;
  event.preventDefault();
  const isRepeatable = !entry && ![" ", "Enter", "Delete", "Backspace"].includes(key);
  if (!event.repeat || isRepeatable) handler();
}

// Shows each of the server's notices once, and hides it when the server withdraws it.
const shownNotices = new Map();
function renderNotice(id, text, options) {
  if (shownNotices.get(id) === text) return;
  shownNotices.set(id, text);
  if (text) showNotice(id, text, options); else hideNotice(id);
}

async function pollStatus() {
  try {
    await refreshStatus();
    renderNotice("connection", null);
  } catch (error) {
    renderNotice("connection", error.message, { isError: true });
  }
  setTimeout(pollStatus, POLL_INTERVAL);
}

function renderSheetNotices() {
  const { sheetError, sheetWarning, mergeNotice } = state.status;
  const discardMerge = () => sendJson("DELETE", "merge", null).then(refreshStatus).catch(showError);
  renderNotice("sheet-error", sheetError, { isError: true });
  renderNotice("sheet-warning", sheetWarning);
  renderNotice("merge", mergeNotice, { action: { label: "Revert", onclick: discardMerge } });
}

function addListeners() {
  addEventListener("hashchange", () => applyRoute().catch(showError));
  addEventListener("keydown", handleKey);
  // A button keeps no focus after a pointer press, so that Space and Enter remain shortcuts.
  addEventListener("mousedown", (event) => {
    if (!event.target.closest("button, a, .row") || event.target.closest("form")) return;
    event.preventDefault();
    focusWorkspace();
  });
  for (const id of ["undo", "redo"]) getElement(id).onclick = () => revertLastEdit(id);
  getElement("show-help").onclick = () => getElement("help").showModal();
  getElement("close-help").onclick = () => getElement("help").close();
  getElement("filter").oninput = renderRecordings;
  getElement("filter").onkeydown = ({ key }) => {
    const [first] = filterRecordings();
    if (key !== "Enter" || !first) return;
    openView(state.view, first.name);
    focusWorkspace();
  };
  addListener("project", sortRecordings);
  addListener("recording", annotateView.resetRecordingState);
  addListener("status", renderSheetNotices);
  addListener("classes", clearItemCache);
  for (const type of ["annotations", "detections", "classes", "results", "recording"]) addListener(type, renderView);
  for (const type of ["project", "detectionCounts"]) addListener(type, () => state.view && renderRecordings());
  addListener("sheetVersion", renderCounts);
  addListener("results", () => {
    loadDetections().catch(showError);
    if (state.view !== "review") return;
    // Replacing the current item would redirect the user's next key press to another one.
    const onclick = () => reviewView.loadQueue().catch(showError);
    if (reviewView.hasItems) showNotice("queue", "The new model has a new queue.", { action: { label: "Load", onclick } });
    else onclick();
  });
}

function sortRecordings() {
  recordings = state.project.recordings.toSorted((a, b) => a.isTest - b.isTest || collator.compare(a.name, b.name));
}

try {
  state.project = await getJson("project");
  document.title = `${state.project.name} · DeformStruct`;
  sortRecordings();
  initializeClasses((label, isShiftPressed) => state.recording && VIEWS[state.view].chooseClass(label, isShiftPressed));
  initializeEdits();
  initializeJobs(openView);
  addListeners();
  await pollStatus();
  await applyRoute();
  if (!state.status.classes.length) getElement("add-class").label.focus();
} catch (error) {
  showNotice("startup", error.message, { isError: true });
}
