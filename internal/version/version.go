// Package version identifies the running build.
package version

import (
	"cmp"
	"fmt"
	"regexp"
	"runtime"
	"runtime/debug"
)

const (
	modulePath      = "github.com/exitvane/exitvane"
	caddyModulePath = "github.com/caddyserver/caddy/v2"
)

// The release configuration sets these with the linker's -X flag.
var release, commit string

var pseudoVersionCommit = regexp.MustCompile(`\b[0-9a-f]{12}$`)

// Info describes a build.
type Info struct {
	// Version is the release, or "devel" for a build from a checkout.
	Version string `json:"version"`
	// Commit is "unknown" if the toolchain recorded none. It ends in "-dirty" if the checkout had changes.
	Commit   string `json:"commit"`
	Caddy    string `json:"caddy"`
	Go       string `json:"go"`
	Platform string `json:"platform"`
}

func (i Info) String() string {
	return fmt.Sprintf("exitvane %s (commit %s), Caddy %s, %s %s", i.Version, i.Commit, i.Caddy, i.Go, i.Platform)
}

// ReadInfo describes the running binary.
func ReadInfo() Info {
	build, _ := debug.ReadBuildInfo()
	return describeBuild(cmp.Or(build, new(debug.BuildInfo)))
}

func describeBuild(build *debug.BuildInfo) Info {
	versions, settings := map[string]string{}, map[string]string{}
	for _, m := range append(build.Deps, &build.Main) {
		// A module that xcaddy took from a directory has no version.
		if v := cmp.Or(m.Replace, m).Version; v != "(devel)" {
			versions[m.Path] = v
		}
	}
	for _, setting := range build.Settings {
		settings[setting.Key] = setting.Value
	}
	revision := pseudoVersionCommit.FindString(versions[modulePath])
	// Under xcaddy the main module, and so its commit, is not ours.
	if build.Main.Path == modulePath && settings["vcs.revision"] != "" {
		if revision = settings["vcs.revision"]; settings["vcs.modified"] == "true" {
			revision += "-dirty"
		}
	}
	return Info{
		Version: cmp.Or(release, versions[modulePath], "devel"), Commit: cmp.Or(commit, revision, "unknown"),
		Caddy: cmp.Or(versions[caddyModulePath], "unknown"), Go: runtime.Version(), Platform: runtime.GOOS + "/" + runtime.GOARCH,
	}
}
