package dashboard

import (
	"io/fs"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/exitvane/exitvane/internal/admin"
	"github.com/exitvane/exitvane/internal/admin/admintest"
)

// get asks as a browser on this machine would, through the gate that stands before the page.
func get(path, etag string) *httptest.ResponseRecorder {
	r := httptest.NewRequest(http.MethodGet, admin.Prefix+path, nil)
	r.Host, r.RemoteAddr = "localhost", "127.0.0.1:1"
	r.Header.Set("If-None-Match", etag)
	w := httptest.NewRecorder()
	admin.NewDashboard(admin.New(admin.Backend{}), Page(), admintest.HasNoLogin).ServeHTTP(w, r)
	return w
}

func TestEveryFileIsServedWithATypeAndNoRouteHidesIt(t *testing.T) {
	err := fs.WalkDir(files, "page", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		expected, _ := files.ReadFile(name)
		got := get(strings.TrimPrefix(name, "page/"), "")
		if kind := got.Header().Get("Content-Type"); got.Body.String() != string(expected) || kind == "" {
			t.Errorf("%s: status %d, type %q, %d of %d bytes", name, got.Code, kind, got.Body.Len(), len(expected))
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
}

func TestAFileIsSentAgainOnlyIfItDiffers(t *testing.T) {
	etag := get("", "").Header().Get("ETag")
	if same, other := get("", etag).Code, get("main.js", etag).Code; same != http.StatusNotModified || other != http.StatusOK {
		t.Errorf("with the page's ETag, the page gives %d and a script %d", same, other)
	}
}

func TestOnlyThePagesFilesAreServed(t *testing.T) {
	for _, path := range []string{"lib", "lib/", "missing.js", "../dashboard.go", "lib/../../page/main.js"} {
		if got := get(path, ""); got.Code != http.StatusNotFound {
			t.Errorf("%s: status %d", path, got.Code)
		}
	}
}
