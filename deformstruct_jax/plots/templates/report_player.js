// The report's player. It is positioned over the page, so that opening it moves no timeline.

class Player {
  card = null;
  #playbacks = {};

  constructor(element) {
    Object.assign(this, { element, message: element.querySelector("p") });
    for (const media of element.querySelectorAll("video, audio")) {
      const playback = new Playback(media, (time) => this.#playback === playback && this.card.timeline.setPlayhead(time));
      this.#playbacks[media.localName] = playback;
      media.onerror = () => this.#playback === playback && this.#showError();
    }
    element.querySelector("button").onclick = () => this.closeMedia();
    addEventListener("keydown", (event) => event.key === "Escape" && this.closeMedia());
  }

  // Plays the recording of `card` from `start` to `end`, or to its own end if `end` is undefined.
  playRange(card, start, end) {
    const { name, media } = card.recording;
    if (!media?.url) return;
    if (this.card !== card) {
      this.closeMedia();
      this.card = card;
      this.element.querySelector("h3").textContent = name;
      for (const [kind, playback] of Object.entries(this.#playbacks)) playback.media.hidden = kind !== media.kind;
      this.element.hidden = false;
      this.message.hidden = true;
      this.#playback.media.src = media.url;
    }
    this.avoidOverlap(card.element);
    if (end === undefined) this.#playback.playFrom(start); else this.#playback.playSegment(start, end);
  }

  togglePause(card) {
    if (this.card === card) this.#playback.togglePause(); else card.timeline.activateSelection();
  }

  closeMedia() {
    const { card } = this;
    if (!card) return;
    this.#playback.media.pause();
    this.card = null;
    if (this.element.contains(document.activeElement)) card.timeline.element.focus({ preventScroll: true });
    this.element.hidden = true;
    card.timeline.setPlayhead(null);
  }

  // If the player covers `element`, moves it to the edge of the window that is further from `element`.
  avoidOverlap(element) {
    const { top, bottom } = element.getBoundingClientRect(), bounds = this.element.getBoundingClientRect();
    if (bounds.top < bottom && top < bounds.bottom) this.element.classList.toggle("is-at-top", top > innerHeight - bottom);
  }

  get #playback() { return this.#playbacks[this.card?.recording.media.kind]; }

  #showError() {
    this.#playback.media.hidden = true;
    this.message.hidden = false;
    this.message.textContent = `Cannot play ${decodeURIComponent(this.card.recording.media.url)}. ` +
      "Either the report was moved without this file, or the browser does not support its format.";
  }
}
