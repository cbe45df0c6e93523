// The HTTP client, and the state that is shared by all views.

export const state = {
  project: null, // GET /api/project
  status: null, // GET /api/status
  view: null, // "annotate", "review" or "results"
  recording: null, // GET /api/recording
};

const events = new EventTarget();
export const emitEvent = (type) => events.dispatchEvent(new Event(type));
export const addListener = (type, listener) => events.addEventListener(type, listener);

export const buildUrl = (path, parameters = {}) => `api/${path}?${new URLSearchParams(parameters)}`;

// Throws an Error whose `status` is the HTTP status, or 0 if the server is unreachable.
export async function sendRequest(path, parameters, options) {
  const response = await fetch(buildUrl(path, parameters), options).catch(() => {
    throw Object.assign(new Error("The server is unreachable. Restart `deformstruct annotate` and open its new URL."), { status: 0 });
  });
  if (!response.ok) throw Object.assign(new Error(await response.text()), { status: response.status });
  return response;
}

export const getJson = async (path, parameters) => (await sendRequest(path, parameters)).json();

export async function sendJson(method, path, value, parameters = {}) {
  const options = { method, body: JSON.stringify(value), headers: { "Content-Type": "application/json" } };
  return (await sendRequest(path, { ...parameters, project: state.project.id }, options)).json();
}

let statusRequestCount = 0, appliedStatusIndex = 0;

// Emits "status", and an event for each part of the status that has changed.
export async function refreshStatus() {
  const requestIndex = ++statusRequestCount, status = await getJson("status");
  if (status.catalogueVersion !== state.project.catalogueVersion) {
    const project = await getJson("project");
    if (project.id !== state.project.id) throw new Error("The server now runs another project. Reload this page.");
    state.project = project;
    emitEvent("project");
  }
  if (requestIndex < appliedStatusIndex) return;
  const previous = state.status;
  [appliedStatusIndex, state.status] = [requestIndex, status];
  for (const key of ["classes", "sheetVersion", "results"]) {
    if (JSON.stringify(status[key]) !== JSON.stringify(previous?.[key])) emitEvent(key);
  }
  emitEvent("status");
}
