// Light or dark: as the system says, until the button says otherwise.

import { byId } from "./dom.js";
import { recall, remember } from "./storage.js";

const NAME = "heatsink-theme";

/** @param {() => void} changed Called for what CSS cannot recolour. */
export function setUpTheme(changed) {
  const systemDark = matchMedia("(prefers-color-scheme: dark)");
  const system = () => (systemDark.matches ? "dark" : "light");
  const button = byId("theme");
  let chosen = recall("localStorage", NAME);
  const other = () => ((chosen || system()) === "dark" ? "light" : "dark");

  function apply() {
    document.documentElement.dataset.theme = chosen;
    button.textContent = other() === "dark" ? "Dark theme" : "Light theme";
    changed();
  }
  button.onclick = () => {
    chosen = other() === system() ? "" : other();
    remember("localStorage", NAME, chosen);
    apply();
  };
  systemDark.onchange = apply;
  apply();
}
