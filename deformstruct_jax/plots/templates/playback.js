// Plays whole recordings or single segments. This ES module has no imports, so that it can be inlined.

export class Playback {
  segment = null;
  #frameRequest = 0;

  // `media` is an HTMLMediaElement, or an EventTarget with its `currentTime`, `paused`, `play`, `pause` and events.
  // `onTime(seconds)` is called on every animation frame during playback, and after each seek.
  constructor(media, onTime) {
    Object.assign(this, { media, onTime });
    // Animation frames give a precise end; `timeupdate` also fires in a background tab.
    for (const type of ["play", "seeking", "timeupdate", "ended"]) media.addEventListener(type, () => this.#updateTime());
  }

  seekTo(time) {
    this.segment = null;
    this.media.currentTime = time;
    this.onTime(time);
  }

  playFrom(time) {
    this.seekTo(time);
    this.#startMedia();
  }

  // Plays from `start` and pauses at `end`, or repeats if `isLooping`. A seek outside the segment cancels it.
  playSegment(start, end, isLooping = false) {
    this.playFrom(Math.max(start, 0));
    this.segment = { start: Math.max(start, 0), end, isLooping };
  }

  togglePause() {
    if (this.media.paused) this.#startMedia(); else this.media.pause();
  }

  #startMedia() {
    this.media.play()?.catch(() => {}); // A load failure fires `error`, and an aborted play() needs no handling.
  }

  #updateTime() {
    const { media, segment } = this;
    if (segment && media.seeking) {
      if (media.currentTime < segment.start - 0.05 || media.currentTime > segment.end) this.segment = null;
    } else if (segment && (media.currentTime >= segment.end || media.ended)) {
      if (segment.isLooping) this.playSegment(segment.start, segment.end, true);
      else {
        media.pause();
        this.seekTo(Math.min(segment.end, media.currentTime));
      }
    }
    this.onTime(media.currentTime);
    cancelAnimationFrame(this.#frameRequest);
    if (!media.paused) this.#frameRequest = requestAnimationFrame(() => this.#updateTime());
  }
}
