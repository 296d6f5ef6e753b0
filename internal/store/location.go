package store

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/exitvane/exitvane/internal/store/cluster"
	"github.com/exitvane/exitvane/internal/store/monitor"
)

// Location is a parsed state setting. Two that name the same store in the same
// way are equal under ==. The zero value is off.
type Location struct {
	directory string
	server    cluster.Address
}

const expectedForms = "expected a directory, off, or " + cluster.URLForm

// mistypedServer matches what was surely meant as a server, so that it does
// not become a directory with a password in its name.
var mistypedServer = regexp.MustCompile(`(?i)^(valkey|redis)s?(:|//)|^[^/\\]+:\d+(/\d+)?$|:[^/\\]*@`)

// ParseLocation reads a state setting: a directory, "off", or a URL with the scheme
// valkey or redis, or valkeys or rediss for TLS. It touches neither disk nor
// network, and its errors never repeat a password.
func ParseLocation(value string) (Location, error) {
	switch {
	case strings.TrimSpace(value) == "":
		return Location{}, errors.New("state is empty; " + expectedForms)
	case strings.EqualFold(value, string(monitor.Off)):
		return Location{}, nil
	case strings.Contains(value, "://"):
		server, err := cluster.ParseAddress(value)
		if err != nil {
			return Location{}, fmt.Errorf("state URL: %w", err)
		}
		return Location{server: server}, nil
	case mistypedServer.MatchString(value):
		return Location{}, errors.New("state looks like a server's address without valkey:// before it; " + expectedForms)
	}
	return NewDirectoryLocation(value), nil
}

// NewDirectoryLocation is the location of embedded state in a directory, whatever its name.
func NewDirectoryLocation(path string) Location { return Location{directory: filepath.Clean(path)} }

// Directory is that of embedded state, or empty.
func (l Location) Directory() string { return l.directory }

// String is the location without user and password.
func (l Location) String() string {
	if l.server != (cluster.Address{}) {
		return l.server.String()
	}
	return cmp.Or(l.directory, string(monitor.Off))
}

// GoString keeps the password out of %#v.
func (l Location) GoString() string { return l.String() }
