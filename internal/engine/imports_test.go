package engine

import (
	"go/build"
	"path"
	"slices"
	"testing"
)

func TestModelPackagesDoNotImportEachOther(t *testing.T) {
	names := []string{"balancer", "ratelimit", "session", "similarity"}
	for _, directory := range []string{"balancer", "ratelimit", "session", "../classify/similarity", "registry", "../outcome"} {
		pkg, err := build.ImportDir(directory, 0)
		if err != nil {
			t.Fatal(err)
		}
		for _, imported := range pkg.Imports {
			if slices.Contains(names, path.Base(imported)) {
				t.Errorf("%s imports %s", directory, imported)
			}
		}
	}
}
