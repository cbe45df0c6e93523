// Plays the current recording: a media file, its proxy, or a clock for recordings that have only a signal.

import { Playback } from "../shared/playback.js";
import { findFirstIndex, formatTime } from "../shared/timeline.js";
import { buildUrl, sendJson, sendRequest, state } from "./api.js";
import { getElement, setText } from "./dom.js";

const PROXY_POLL_INTERVAL = 400;
const FRAME_MARGIN = 0.002; // Seconds after a frame's timestamp, so that rounding never displays the previous frame.

// Implements the part of HTMLMediaElement that Playback uses.
class MediaClock extends EventTarget {
  paused = true;
  duration = 0;
  #time = 0; #rate = 1; #referenceTime = 0;

  get currentTime() {
    const elapsed = this.paused ? 0 : (performance.now() - this.#referenceTime) / 1000;
    return Math.min(this.#time + elapsed * this.#rate, this.duration);
  }

  set currentTime(time) { [this.#time, this.#referenceTime] = [time, performance.now()]; }

  get ended() { return this.currentTime >= this.duration; }

  set playbackRate(rate) { [this.currentTime, this.#rate] = [this.currentTime, rate]; }

  play() { this.#setPaused(false, this.ended ? 0 : this.currentTime); }

  pause() { this.#setPaused(true, this.currentTime); }

  #setPaused(paused, time) {
    [this.currentTime, this.paused] = [time, paused];
    this.dispatchEvent(new Event(paused ? "pause" : "play"));
  }
}

export class Player {
  #video = getElement("video"); #clock = new MediaClock(); #frameTimes = null; #playbacks; #isUsingProxy = false;

  // `onTime(seconds)` follows the playhead.
  constructor(onTime) {
    this.#playbacks = new Map([this.#video, this.#clock].map((media) => [media, new Playback(media, (time) => {
      if (media !== this.playback.media) return;
      if (media === this.#clock && media.ended && !media.paused && !this.playback.segment) media.pause();
      this.#renderTime(time);
      onTime(time);
    })]));
    this.playback = this.#playbacks.get(this.#clock);
    for (const media of this.#playbacks.keys()) {
      for (const type of ["play", "pause", "emptied"]) {
        media.addEventListener(type, () => { getElement("play").ariaLabel = this.isPaused ? "Play" : "Pause"; });
      }
    }
    // A browser without the video codec may load the sound track alone, without an error event.
    this.#video.onloadedmetadata = () => state.recording.kind === "video" && !this.#video.videoWidth && this.#video.onerror();
    this.#video.onerror = () => (this.#isUsingProxy ? this.#showMessage("This browser cannot play the recording.") : this.#loadProxy());
    this.#video.onclick = getElement("play").onclick = () => this.playback.togglePause();
    getElement("previous-frame").onclick = () => this.stepFrame(-1);
    getElement("next-frame").onclick = () => this.stepFrame(1);
    getElement("speed").onchange = () => this.changeSpeed(0);
  }

  get time() { return this.playback.media.currentTime; }

  get isPaused() { return this.playback.media.paused; }

  pausePlayback() { this.playback.media.pause(); }

  seekTo(time) { this.playback.seekTo(Math.min(Math.max(time, 0), state.recording.duration)); }

  loadRecording() {
    const { recording } = state;
    this.pausePlayback();
    this.#clock.duration = recording.duration;
    this.#frameTimes = null;
    this.#isUsingProxy = false;
    this.#video.removeAttribute("src");
    this.#video.load();
    this.playback = this.#playbacks.get(this.#clock);
    this.seekTo(0);
    this.#showMessage(recording.error ?? "");
    getElement("player").classList.toggle("has-no-video", recording.kind !== "video");
    if (recording.error || !["video", "audio"].includes(recording.kind)) return;
    if (recording.needsProxy) this.#loadProxy(); else this.#loadSource("media");
    if (recording.kind !== "video") return;
    sendRequest("frames", { name: recording.name }).then((response) => response.arrayBuffer()).then(
      (buffer) => { if (recording === state.recording) this.#frameTimes = new Float64Array(buffer); },
      () => {}, // Stepping then uses the mean frame rate.
    );
  }

  // Returns the time of the frame that is `offset` frames from the one displayed at `time`.
  getFrameTime(time, offset) {
    const { fps, duration } = state.recording, times = this.#frameTimes;
    if (!times) {
      const frameTime = (Math.floor((time + FRAME_MARGIN / 2) * fps) + offset) / fps;
      return Math.min(Math.max(frameTime, 0) + (state.recording.kind === "video" ? FRAME_MARGIN : 0), duration);
    }
    const index = Math.max(findFirstIndex(times, (frameTime) => frameTime > time + FRAME_MARGIN / 2) - 1, 0);
    return times[Math.min(Math.max(index + offset, 0), times.length - 1)] + FRAME_MARGIN;
  }

  stepFrame(offset) {
    this.pausePlayback();
    this.seekTo(this.getFrameTime(this.time, offset));
  }

  changeSpeed(offset) {
    const select = getElement("speed");
    select.selectedIndex = Math.min(Math.max(select.selectedIndex + offset, 0), select.length - 1);
    this.#clock.playbackRate = this.#video.defaultPlaybackRate = this.#video.playbackRate = Number(select.value);
  }

  // Switches to the media element, and keeps the position and any looping segment.
  #loadSource(path) {
    const { time, playback: { segment } } = this;
    this.pausePlayback();
    this.#video.src = buildUrl(path, { name: state.recording.name });
    this.playback = this.#playbacks.get(this.#video);
    this.#showMessage("");
    if (segment) this.playback.playSegment(segment.start, segment.end, segment.isLooping); else this.seekTo(time);
  }

  async #loadProxy() {
    const { recording } = state;
    this.#isUsingProxy = true;
    try {
      while (recording === state.recording) {
        const { isReady, fraction } = await sendJson("POST", "proxy", null, { name: recording.name });
        if (recording !== state.recording) return;
        if (isReady) return this.#loadSource("proxy");
        this.#showMessage(`Converting this recording for playback, once: ${Math.floor(100 * fraction)} %`);
        await new Promise((resolve) => setTimeout(resolve, PROXY_POLL_INTERVAL));
      }
    } catch (error) {
      if (recording === state.recording) this.#showMessage(error.message);
    }
  }

  #showMessage(text) {
    setText(getElement("stage-message"), text);
    getElement("stage-message").hidden = !text;
  }

  #renderTime(time) {
    setText(getElement("time"), `${formatTime(time, 3)} / ${formatTime(state.recording?.duration ?? 0, 1)}`);
  }
}
