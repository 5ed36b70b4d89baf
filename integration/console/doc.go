// Package console drives the web console in headless Chromium, against real nodes. Its tests need the integration tag.
package console
