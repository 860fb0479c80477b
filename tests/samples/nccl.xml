<system version="1">
  <cpu host_hash="0x5a3b1e000000abc0" numaid="0" affinity="0000ffff" arch="x86_64">
    <pci busid="0000:09:00.0" class="0x060400" vendor="0x1000" device="0xc010" link_speed="16.0 GT/s PCIe" link_width="16">
      <pci busid="0000:0b:00.0" class="0x030200" vendor="0x10de" device="0x20b2" link_speed="16.0 GT/s PCIe" link_width="16">
        <gpu dev="0" sm="80" rank="0" gdr="1">
          <nvlink target="0000:04:00.0" count="12" tclass="0x068000"/>
        </gpu>
      </pci>
      <pci busid="0000:0c:00.0" class="0x030200" vendor="0x10de" device="0x20b2" link_speed="16.0 GT/s PCIe" link_width="16">
        <gpu dev="1" sm="80" rank="1" gdr="1">
          <nvlink target="0000:04:00.0" count="10" tclass="0x068000"/>
        </gpu>
      </pci>
      <pci busid="0000:0d:00.0" class="0x020700" vendor="0x15b3" device="0x101b" link_speed="16.0 GT/s PCIe" link_width="16">
        <nic>
          <net name="mlx5_0" dev="0" speed="200000" port="1" guid="0x5a3b1e0300abc000" gdr="1"/>
        </nic>
      </pci>
    </pci>
  </cpu>
</system>
