// Scrolls through more rows than a browser can give an element the height for.
// Past that height the scroll bar is a scale model, and the wheel and the keys move the true offset.

export const ROW_PIXELS = 20; // --log-row in the stylesheet
const MAX_PIXELS = 4_000_000;
const PADDING_PIXELS = 8;

export class Scroller {
  offset = 0;
  #height = 0;
  #placedAt = 0;

  constructor(viewport, onScroll) {
    this.viewport = viewport;
    this.onScroll = onScroll;
    viewport.addEventListener("scroll", () => this.#followScrollBar());
    viewport.addEventListener("wheel", (event) => this.#wheel(event), { passive: false });
    viewport.addEventListener("keydown", (event) => this.#key(event));
  }

  get #end() {
    return Math.max(0, this.#height - this.viewport.clientHeight);
  }

  get #scale() {
    return this.#height > MAX_PIXELS ? this.#end / (MAX_PIXELS - this.viewport.clientHeight) : 1;
  }

  get isAtEnd() {
    return this.offset >= this.#end - ROW_PIXELS / 2;
  }

  setRows(count) {
    const height = count * ROW_PIXELS + PADDING_PIXELS;
    if (height === this.#height) return;
    this.#followScrollBar();
    this.#height = height;
    this.viewport.firstElementChild.style.height = `${Math.min(height, MAX_PIXELS)}px`;
    if (this.#scale > 1 || this.offset > this.#end || this.viewport.scrollTop !== this.offset) this.moveTo(this.offset);
  }

  moveTo(offset) {
    this.offset = Math.min(Math.max(0, offset), this.#end);
    this.viewport.scrollTop = this.offset / this.#scale;
    this.#placedAt = this.viewport.scrollTop;
  }

  /** Where in the scrolled element a row must be drawn. */
  topOf(row) {
    return this.#placedAt + row * ROW_PIXELS - this.offset;
  }

  #followScrollBar() {
    if (this.viewport.scrollTop === this.#placedAt) return;
    this.#placedAt = this.viewport.scrollTop;
    this.offset = Math.min(Math.round(this.#placedAt * this.#scale), this.#end);
    this.onScroll();
  }

  #moveBy(pixels, event) {
    const before = this.offset;
    this.moveTo(before + pixels);
    if (this.offset === before) return;
    event.preventDefault();
    this.onScroll();
  }

  #wheel(event) {
    if (this.#scale === 1 || event.ctrlKey || event.shiftKey || Math.abs(event.deltaX) > Math.abs(event.deltaY)) return;
    this.#moveBy(event.deltaY * [1, ROW_PIXELS, this.viewport.clientHeight][event.deltaMode], event);
  }

  #key(event) {
    const page = this.viewport.clientHeight - 2 * ROW_PIXELS;
    const moves = {
      ArrowUp: -ROW_PIXELS,
      ArrowDown: ROW_PIXELS,
      PageUp: -page,
      PageDown: page,
      Home: -Infinity,
      End: Infinity,
    };
    if (event.key in moves) this.#moveBy(moves[event.key], event);
  }
}
