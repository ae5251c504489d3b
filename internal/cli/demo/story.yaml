# The rules of the demo on its embedded Redis. Caching and merging need none.
origins:
  shop: {url: "${SHOP_URL}"}

rules:
  # It is slow to build and expires every few seconds. One shopper rebuilds it early.
  - match: "banner"
    refresh: {mode: early-miss, before: 2s}

  # It starts from the database's count, and is written back every second.
  - match: "likes"
    load: {origin: shop, query: "SELECT likes FROM counts WHERE name = ?", args: [key]}
    persist: {origin: shop, query: "UPDATE counts SET likes = ? WHERE name = ?", args: [value, key], every: 1s}
