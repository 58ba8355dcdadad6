// Package browser drives the Web UI in Chromium. Its tests are part of the
// soak, and need chromium and chromedriver on the PATH.
package browser
