package version

import (
	"runtime/debug"
	"testing"
)

func TestVersionAndCommitAreReadFromEachKindOfBuild(t *testing.T) {
	vcs := []debug.BuildSetting{{Key: "vcs.revision", Value: "abc123"}, {Key: "vcs.modified", Value: "true"}}
	xcaddy := debug.Module{Path: "caddy", Version: "(devel)"}
	const pseudoVersion = "v0.0.0-20270108120000-0123456789ab"
	for expected, build := range map[[2]string]debug.BuildInfo{
		{"devel", "abc123-dirty"}:       {Main: debug.Module{Path: modulePath, Version: "(devel)"}, Settings: vcs},
		{"v1.2.0", "unknown"}:           {Main: xcaddy, Deps: []*debug.Module{{Path: modulePath, Version: "v1.2.0"}}, Settings: vcs},
		{pseudoVersion, "0123456789ab"}: {Main: xcaddy, Deps: []*debug.Module{{Path: modulePath, Version: pseudoVersion}}},
		{"devel", "unknown"}:            {Main: xcaddy, Deps: []*debug.Module{{Path: modulePath, Version: "v0.0.0", Replace: &debug.Module{Version: "(devel)"}}}},
	} {
		if info := describeBuild(&build); info.Version != expected[0] || info.Commit != expected[1] {
			t.Errorf("described %v, expected version and commit %v", info, expected)
		}
	}
}
