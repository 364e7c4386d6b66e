"""Reading by URL. It is imported only once a URL is met, since asyncio and fsspec take time and memory."""
