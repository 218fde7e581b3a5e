import asyncio
import os
from pathlib import Path
from urllib.parse import urlsplit

import glide


async def main(ca: bytes) -> None:
    url = urlsplit(os.environ["SEALKV_URL"])
    assert url.hostname and url.port
    tls = glide.TlsAdvancedConfiguration(root_pem_cacerts=ca)
    client = await glide.GlideClient.create(
        glide.GlideClientConfiguration(
            [glide.NodeAddress(url.hostname, url.port)],
            use_tls=True,
            credentials=glide.ServerCredentials(url.password, url.username),
            # The defaults are too short for a busy machine.
            request_timeout=30_000,
            advanced_config=glide.AdvancedGlideClientConfiguration(30_000, tls),
        )
    )
    assert await client.set("greeting", "hello") == "OK"
    assert await client.get("greeting") == b"hello"
    batch = glide.Batch(is_atomic=True).incr("n").incrby("n", 2)
    assert await client.exec(batch, raise_on_error=True) == [1, 3]
    await client.close()


asyncio.run(main(Path("ca.crt").read_bytes()))
