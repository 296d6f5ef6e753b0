// Package asset classifies the subresources of a page: images, fonts, media, stylesheets and scripts.
package asset

import (
	"path"
	"slices"
	"strings"
)

// Type is a kind of asset, under its name in the config. It is empty for any other resource.
type Type string

// The asset types.
const (
	Image      Type = "image"
	Font       Type = "font"
	Media      Type = "media"
	Stylesheet Type = "stylesheet"
	Script     Type = "script"
)

// Types lists every asset type.
var Types = []Type{Image, Font, Media, Stylesheet, Script}

// Rule says what becomes of requests for one type of asset. The zero value forwards them like any other request.
type Rule struct {
	// Deny responds with 204 and forwards nothing.
	Deny bool
	// Pool, if set, takes the requests. IgnoresCountry is set if it has no countries to choose from.
	Pool           string
	IgnoresCountry bool
}

// Rules are the rules of a handler or an origin block.
type Rules map[Type]Rule

var typeByDestination = indexByWord(map[Type]string{
	Image:      "image",
	Font:       "font",
	Media:      "audio video track",
	Stylesheet: "style",
	Script:     "script worker sharedworker serviceworker audioworklet paintworklet",
})

var typeByExtension = indexByWord(map[Type]string{
	Image:      ".apng .avif .bmp .gif .heic .ico .jfif .jpeg .jpg .jxl .png .svg .tif .tiff .webp",
	Font:       ".eot .otf .ttc .ttf .woff .woff2",
	Media:      ".aac .avi .flac .m4a .m4s .m4v .mkv .mov .mp3 .mp4 .mpeg .mpg .oga .ogg .ogv .opus .vtt .wav .weba .webm",
	Stylesheet: ".css",
	Script:     ".js .mjs",
})

func indexByWord(wordsByType map[Type]string) map[string]Type {
	index := map[string]Type{}
	for assetType, words := range wordsByType {
		for word := range strings.FieldsSeq(words) {
			index[word] = assetType
		}
	}
	return index
}

// ClassifyRequest returns the type that destination, the value of Sec-Fetch-Dest, names.
// Without one it returns the type that the extension in pathAndQuery implies.
func ClassifyRequest(destination, pathAndQuery string) Type {
	if destination != "" {
		return typeByDestination[strings.ToLower(destination)]
	}
	if end := strings.IndexAny(pathAndQuery, "?;"); end >= 0 {
		pathAndQuery = pathAndQuery[:end]
	}
	return typeByExtension[strings.ToLower(path.Ext(pathAndQuery))]
}

var (
	assetMediaPrefixes = []string{
		"image/", "font/", "audio/", "video/", "text/css", "text/vtt", "text/javascript", "text/ecmascript",
		"application/javascript", "application/x-javascript", "application/ecmascript", "application/wasm",
		"application/font-", "application/x-font-", "application/vnd.ms-fontobject", "application/ogg",
	}
	genericMediaTypes = []string{"", "application/octet-stream", "binary/octet-stream"}
)

// IsAssetResponse reports whether a response is an asset. Its contentType decides, so that a page
// sent in place of a script is none. The type that was requested decides only if contentType is generic.
func IsAssetResponse(contentType string, requested Type) bool {
	hasPrefix := func(prefix string) bool {
		return len(contentType) >= len(prefix) && strings.EqualFold(contentType[:len(prefix)], prefix)
	}
	return slices.ContainsFunc(assetMediaPrefixes, hasPrefix) || requested != "" && slices.Contains(genericMediaTypes, contentType)
}
