// Package install installs Shadowlog outside the checkout in each way, and runs the main job. Its tests need the integration tag.
package install
