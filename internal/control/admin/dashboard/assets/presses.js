// One press is one action. What a press does can put another button under the pointer
// or the focus: the next row's, or a dialog's. So the rest of a double click, and the
// repeats of a key that is held, press nothing.

export function ignoreRepeatedPresses() {
  document.addEventListener("click", (event) => {
    if (event.detail > 1 && event.target instanceof Element && event.target.closest("button:not(#add-override)")) {
      event.preventDefault();
      event.stopPropagation();
    }
  }, { capture: true });
  document.addEventListener("keydown", (event) => {
    if (event.repeat && event.key === "Enter" && !(event.target instanceof HTMLTextAreaElement)) event.preventDefault();
  }, { capture: true });
}
