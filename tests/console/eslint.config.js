// Paths are from the repository's root, since ESLint reads nothing above the folder that it runs in.

import js from "@eslint/js";
import globals from "globals";

const noMarkup = {
  selector: "Identifier[name=/^(innerHTML|outerHTML|insertAdjacentHTML|setHTMLUnsafe|srcdoc|DOMParser)$/]",
  message: "Names and bodies must stay text. Build elements with core/dom.js.",
};

export default [
  js.configs.recommended,
  {
    files: ["admin-ui/console/**/*.js"],
    languageOptions: { globals: globals.browser },
    rules: { "no-restricted-syntax": ["error", noMarkup] },
  },
  { files: ["tests/console/*.js"], languageOptions: { globals: globals.node } },
];
