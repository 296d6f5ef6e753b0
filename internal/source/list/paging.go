package list

import (
	"cmp"
	"strings"

	"github.com/tidwall/gjson"
)

// Paging is what one page says of the rest of its list.
type Paging struct {
	// Link leads to the next page, as written.
	Link string
	// Without a link, the next page is this one's URL with Parameter set to Value.
	Parameter string
	Value     int64
	// More is set if the page says that it is not the last, with or without a way there.
	More bool
}

// Where APIs keep these facts, the commonest first.
var (
	linkPaths = []string{
		"next", "nextpage", "next_page_url", "next_url", "nextUrl", "next_page", "nextPage",
		"links.next", "links.next.href", "_links.next.href", "pagination.next", "paging.next", "meta.next",
	}
	morePaths  = []string{"nextpage", "has_more", "hasMore", "has_next", "next_cursor", "nextCursor", "next_page_token", "nextPageToken"}
	totalPaths = []string{"total", "total_records", "total_count", "totalCount", "meta.total", "pagination.total"}
	pagePaths  = []string{"page", "current_page", "meta.page", "meta.current_page", "pagination.page"}
	sizePaths  = []string{"limit", "page_size", "per_page", "meta.per_page", "pagination.limit"}
)

// parsePaging reads a JSON response that held so many records.
func parsePaging(root gjson.Result, records int) Paging {
	// Each lookup would read through the exits again, so they are left out first.
	root = stripArrays(root)
	for _, path := range linkPaths {
		if link := trimPadding(root.Get(path).Str); strings.ContainsAny(link, "/?") {
			return Paging{Link: link, More: true}
		}
	}
	var p Paging
	// before is how many records the earlier pages held.
	var before int64
	if page := getFirstPresent(root, pagePaths); page.Exists() {
		p.Parameter, p.Value = "page", page.Int()+1
		size := cmp.Or(getFirstPresent(root, sizePaths).Int(), int64(records))
		before = max(page.Int()-1, 0) * size
	}
	for _, name := range []string{"skip", "offset"} {
		if offset := root.Get(name); offset.Type == gjson.Number && p.Parameter == "" {
			before = offset.Int()
			p.Parameter, p.Value = name, before+int64(records)
		}
	}
	if more := getFirstPresent(root, morePaths); more.Exists() {
		p.More = more.Bool() || more.Str != "" && more.Str != "false"
	} else {
		p.More = getFirstPresent(root, totalPaths).Int() > before+int64(records)
	}
	return p
}

func getFirstPresent(root gjson.Result, paths []string) gjson.Result {
	for _, path := range paths {
		if found := root.Get(path); found.Type != gjson.Null {
			return found
		}
	}
	return gjson.Result{}
}

func stripArrays(object gjson.Result) gjson.Result {
	var members []string
	object.ForEach(func(key, value gjson.Result) bool {
		if !value.IsArray() && len(value.Raw) <= maxLineSize {
			members = append(members, key.Raw+":"+value.Raw)
		}
		return true
	})
	return gjson.Parse("{" + strings.Join(members, ",") + "}")
}
