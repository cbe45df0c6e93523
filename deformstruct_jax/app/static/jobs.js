// Starts and cancels training and prediction, and shows the progress of the server's current job.

import { addListener, refreshStatus, sendJson, state } from "./api.js";
import { getElement, hideNotice, setText, showError, showNotice } from "./dom.js";
import { waitUntilSaved } from "./edits.js";

const COMPLETION_MESSAGES = { train: "Training finished.", predict: "The model has run on all recordings." };

export async function startJob(kind) {
  hideNotice("job");
  await waitUntilSaved();
  await sendJson("POST", "job", kind);
  await refreshStatus();
}

function renderJob() {
  const { job, hasModel } = state.status, isRunning = job?.state === "running", isBusy = isRunning && job.kind !== "extract";
  getElement("job").hidden = !isRunning;
  getElement("cancel-job").hidden = !isBusy;
  getElement("train").disabled = isBusy;
  getElement("predict").disabled = isBusy || !hasModel;
  if (!isRunning) return;
  const { stage, done, total } = job.progress, bar = getElement("job-progress");
  setText(getElement("job-stage"), `${stage[0].toUpperCase()}${stage.slice(1)}${total ? ` · ${Math.floor((100 * done) / total)} %` : "…"}`);
  if (total) bar.value = done / total; else bar.removeAttribute("value");
}

// `openView(name)` navigates to a view.
export function initializeJobs(openView) {
  let reportedId = null;
  addListener("status", () => {
    const { job } = state.status;
    renderJob();
    if (!job || job.state === "running" || job.id === reportedId) return;
    reportedId = job.id;
    if (sessionStorage.getItem("deformstruct:reportedJob") === job.id) return;
    sessionStorage.setItem("deformstruct:reportedJob", job.id);
    const warnings = job.log.filter((line) => line.startsWith("warning:"));
    if (job.state === "failed") {
      const errorIndex = Math.max(job.log.findIndex((line) => line.startsWith("error:")), 0);
      const title = { extract: "Feature extraction", train: "Training", predict: "Prediction" }[job.kind];
      showNotice("job", [`${title} failed.`, ...job.log.slice(errorIndex)].join("\n"), { isError: true });
    } else if (job.state === "cancelled") showNotice("job", "Cancelled. Any previous model is kept.", { timeout: 5000 });
    else if (job.kind !== "extract") {
      const action = job.kind === "train" && state.view === "annotate" ? { label: "Review", onclick: () => openView("review") } : null;
      showNotice("job", [COMPLETION_MESSAGES[job.kind], ...warnings].join("\n"), { action, timeout: warnings.length ? 0 : 12000 });
    }
  });
  getElement("train").onclick = () => startJob("train").catch(showError);
  getElement("predict").onclick = () => startJob("predict").catch(showError);
  getElement("cancel-job").onclick = () => sendJson("DELETE", "job", null).then(refreshStatus).catch(showError);
}
