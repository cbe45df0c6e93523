// The list of classes with their keys, and the forms that change it.

import { getClassColour } from "../shared/timeline.js";
import { addListener, refreshStatus, sendJson, state } from "./api.js";
import { applyColour, createElement, createSpan, getElement, showError } from "./dom.js";
import { renameLabelInHistory, waitUntilSaved } from "./edits.js";

const NEUTRAL_COLOUR = "#98a2b3", SUBJECT_SEPARATOR = " › ";
let colours = new Map();

export const getColour = (label) => colours.get(label) ?? NEUTRAL_COLOUR;

// Shift changes the character of a digit key, so the physical key identifies those.
export function findClassByKey(event) {
  const key = /^Digit(\d)$/.exec(event.code)?.[1] ?? event.key.toLowerCase();
  return state.status.classes.find((entry) => entry.key === key);
}

async function sendClassChange(method, change) {
  await waitUntilSaved();
  const label = await sendJson(method, "classes", change);
  if (change.previousLabel) renameLabelInHistory(change.previousLabel, label);
  await refreshStatus();
}

function openClassDialog({ label, key }) {
  const dialog = getElement("class-dialog"), form = getElement("edit-class"), errorText = getElement("class-error");
  const submitChange = (method, change) => sendClassChange(method, change).then(
    () => dialog.close(),
    (error) => { errorText.textContent = error.message; },
  );
  const parts = label.split(SUBJECT_SEPARATOR);
  [form.label.value, form.subject.value, form.key.value, errorText.textContent] = [parts.pop(), parts.join(SUBJECT_SEPARATOR), key, ""];
  form.onsubmit = (event) => {
    event.preventDefault();
    const className = [form.subject.value.trim(), form.label.value].filter(Boolean).join(SUBJECT_SEPARATOR);
    submitChange("POST", { previousLabel: label, label: className, key: form.key.value });
  };
  getElement("delete-class").onclick = () => submitChange("DELETE", { label });
  dialog.showModal();
}

// `onChoose(label, isShiftPressed)` handles a press of a class's button.
export function initializeClasses(onChoose) {
  const list = getElement("classes"), form = getElement("add-class");
  addListener("classes", () => {
    colours = new Map(state.status.classes.map(({ label }, index) => [label, getClassColour(index)]));
    list.replaceChildren(...state.status.classes.map((entry) => createElement(
      "div", { className: "class" },
      createElement(
        "button", { title: entry.label, onclick: (event) => onChoose(entry.label, event.shiftKey) },
        applyColour(createElement("kbd", {}, entry.key.toUpperCase()), getColour(entry.label)),
        createSpan("name", entry.label),
        createSpan("muted", ""),
      ),
      createElement("button", { ariaLabel: `Edit ${entry.label}`, onclick: () => openClassDialog(entry) }, "Edit"),
    )));
  });
  addListener("status", () => list.querySelectorAll(".muted").forEach((element, index) => {
    element.textContent = state.status.classCounts[index].toLocaleString("en");
  }));
  form.onsubmit = (event) => {
    event.preventDefault();
    const change = { label: form.label.value, key: form.key.value };
    form.reset();
    getElement("workspace").focus({ preventScroll: true });
    sendClassChange("POST", change).catch(showError);
  };
  getElement("close-class").onclick = () => getElement("class-dialog").close();
}
